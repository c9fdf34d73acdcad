#include "transport/shm/handshake.h"

#include "base/codec.h"
#include "memory/pages.h"
#include "transport/shm/layout.h"

namespace sluice::shm {
namespace {

struct Challenge {
  Token nonce;
};
struct Answer {
  Token nonce;
  Token proof;
};
struct Welcome {
  Token proof;  // zeros for a refusal
  uint64_t bulletinAddress;
};
struct Join {
  uint64_t bulletinAddress;
};
struct Admission {
  char unused;
};

constexpr std::string_view kInitiatorRole = "sluice shm initiator";
constexpr std::string_view kResponderRole = "sluice shm responder";

template <class Step>
std::optional<Step> receive(const Socket& socket, Packet& packet) {
  const auto received = socket.receive(packet);
  if (received == Socket::Received::Nothing) return std::nullopt;
  if (received == Socket::Received::End) fail(NIXL_ERR_REMOTE_DISCONNECT, "the other side hung up");
  Reader reader(packet.bytes, "the handshake");
  reader.require(packet.bytes.size() == sizeof(Step));
  return reader.get<Step>();
}

template <class Step>
void send(const Socket& socket, const Step& step, std::initializer_list<int> files = {}) {
  if (!socket.send(bytesOf(step), files)) failSystem("send the handshake");
}

SharedMemory attachBulletin(const Packet& packet) {
  return SharedMemory::attach(packet.files[0], sizeof(Bulletin), SharedMemory::Access::Read);
}

}  // namespace

std::optional<PeerProcess> Dialing::advance(const SharedMemory& bulletin, const SharedMemory& link) {
  Packet packet;
  if (!theirs_) {
    const auto challenge = receive<Challenge>(socket_, packet);
    if (!challenge) return std::nullopt;
    theirs_ = challenge->nonce;
    send(socket_, Answer{ours_, prove(key_, kInitiatorRole, *theirs_, ours_)});
  }
  if (!theirBulletin_.data()) {
    const auto welcome = receive<Welcome>(socket_, packet);
    if (!welcome) return std::nullopt;
    if (!sameToken(welcome->proof, prove(key_, kResponderRole, *theirs_, ours_))) {
      fail(NIXL_ERR_NOT_ALLOWED, "it does not accept the key in this metadata: get its metadata again");
    }
    theirBulletin_ = attachBulletin(packet);
    theirBulletinAddress_ = welcome->bulletinAddress;
    send(socket_, Join{addressOf(bulletin.data())}, {bulletin.file().get(), link.file().get()});
  }
  if (!receive<Admission>(socket_, packet)) return std::nullopt;
  return PeerProcess(std::move(socket_), std::move(theirBulletin_), theirBulletinAddress_);
}

Answering::Answering(Socket socket, const Token& key) : Handshake(std::move(socket), key) {
  socket_.send(bytesOf(Challenge{ours_}));  // a failure shows as a hang-up
}

std::optional<Answering::Joined> Answering::advance(const SharedMemory& bulletin) {
  Packet packet;
  if (!proven_) {
    const auto answer = receive<Answer>(socket_, packet);
    if (!answer) return std::nullopt;
    proven_ = sameToken(answer->proof, prove(key_, kInitiatorRole, ours_, answer->nonce));
    if (!proven_) {
      socket_.send(bytesOf(Welcome{}));
      fail(NIXL_ERR_NOT_ALLOWED, "it does not hold this agent's key");
    }
    send(socket_, Welcome{prove(key_, kResponderRole, ours_, answer->nonce), addressOf(bulletin.data())},
         {bulletin.file().get()});
  }
  const auto join = receive<Join>(socket_, packet);
  if (!join) return std::nullopt;
  SharedMemory link = SharedMemory::attach(packet.files[1], kLinkBytes, SharedMemory::Access::Write);
  SharedMemory theirBulletin = attachBulletin(packet);
  send(socket_, Admission{});
  return Joined{PeerProcess(std::move(socket_), std::move(theirBulletin), join->bulletinAddress),
                std::move(link)};
}

}  // namespace sluice::shm
