#include "transport/tcp/handshake.h"

#include <cerrno>

#include "base/codec.h"

namespace sluice::tcp {
namespace {

// Every step starts with it, so that a stranger is known by its first bytes.
using Magic = std::array<char, 8>;
constexpr Magic kMagic{'S', 'l', 'u', 'i', 'c', 'e', 'T', 'C'};

struct Challenge {
  Magic magic;
  uint64_t instance;
  Token nonce;
};
struct Answer {
  Magic magic;
  Token nonce;
  Token proof;
  Hello hello;
};
struct Welcome {
  Magic magic;
  Token proof;  // zeros for a refusal
};

constexpr std::string_view kInitiatorRole = "sluice tcp initiator";
constexpr std::string_view kResponderRole = "sluice tcp responder";

template <class Step>
void send(const TcpSocket& socket, const Step& step) {
  if (socket.send(bytesOf(step)) != sizeof step) throw Broken(ENOBUFS);
}

}  // namespace

template <class Step>
std::optional<Step> Handshake::receive() {
  static_assert(sizeof(Step) <= sizeof step_);
  while (received_ < sizeof(Step)) {
    const size_t got =
        socket.receive(std::as_writable_bytes(std::span(step_).subspan(received_, sizeof(Step) - received_)));
    if (got == 0) return std::nullopt;
    received_ += got;
    if (!bytesOf(kMagic).starts_with(bytesOf(step_).substr(0, std::min(received_, sizeof kMagic))))
      fail(NIXL_ERR_MISMATCH, "the other side does not speak Sluice's protocol");
  }
  received_ = 0;
  return Reader(bytesOf(step_), "the handshake").get<Step>();
}

Token Handshake::proof(std::string_view role, const Token& challenge, const Token& response,
                       const Hello& hello) const {
  return prove(key_, std::string(role).append(bytesOf(hello)), challenge, response);
}

bool Dialing::advance() {
  if (!theirs_) {
    const auto challenge = receive<Challenge>();
    if (!challenge) return false;
    if (challenge->instance != instance_) fail(NIXL_ERR_MISMATCH, "another agent listens there");
    if (!hello_) return true;
    theirs_ = challenge->nonce;
    send(socket, Answer{kMagic, ours_, proof(kInitiatorRole, *theirs_, ours_, *hello_), *hello_});
  }
  const auto welcome = receive<Welcome>();
  if (welcome && !sameToken(welcome->proof, proof(kResponderRole, *theirs_, ours_, *hello_)))
    fail(NIXL_ERR_NOT_ALLOWED, "it does not accept the key in this metadata: get its metadata again");
  return welcome.has_value();
}

Answering::Answering(TcpSocket accepted, const Identity& self) : Handshake(std::move(accepted), self.key) {
  send(socket, Challenge{kMagic, self.instance, ours_});
}

bool Answering::advance() {
  const auto answer = receive<Answer>();
  if (!answer) return false;
  if (!sameToken(answer->proof, proof(kInitiatorRole, ours_, answer->nonce, answer->hello))) {
    send(socket, Welcome{kMagic, {}});
    fail(NIXL_ERR_NOT_ALLOWED, "it does not hold this agent's key");
  }
  if (answer->hello.role > Role::Bulk) fail(NIXL_ERR_MISMATCH, "the handshake is malformed");
  hello_ = answer->hello;
  theirs_ = answer->nonce;
  return true;
}

void Answering::welcome() const {
  send(socket, Welcome{kMagic, proof(kResponderRole, ours_, theirs_, hello_)});
}

}  // namespace sluice::tcp
