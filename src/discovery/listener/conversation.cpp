#include "discovery/listener/conversation.h"

#include "base/codec.h"
#include "base/limits.h"
#include "base/text.h"

namespace sluice::listener {
namespace {

// Before each step. Its last letter is the protocol's version.
constexpr std::string_view kMagic = "SluiceL1";

using Proof = std::array<char, Cipher::kOverhead>;  // an empty message, sealed

struct Greeting {
  Token publicKey;
  uint8_t hasSecret;
};
struct Introduction {
  Token publicKey;
  Proof proof;
  uint8_t usesSecret;
};
enum class Refusal : uint8_t { None, NoSecretAtAll, NoSecretAtCaller, NoSecretAtListener, OtherSecret };
struct Verdict {
  Proof proof;
  Refusal refusal;
};

Proof proofBy(Cipher& cipher) {
  Proof proof;
  cipher.seal("").copy(proof.data(), proof.size());
  return proof;
}

template <class Step>
void sendStep(Line& line, const Step& step) {
  line.send(std::string(kMagic).append(bytesOf(step)));
}

[[noreturn]] void refuse(Refusal refusal) {
  const char* cause =
      refusal == Refusal::NoSecretAtAll ? "the two are not one user on one host, and neither has a secret"
      : refusal == Refusal::NoSecretAtCaller   ? "the listener has a secret and the caller has none"
      : refusal == Refusal::NoSecretAtListener ? "the caller has a secret and the listener has none"
                                               : "their secrets differ";
  fail(NIXL_ERR_NOT_ALLOWED, "{}: set the same SLUICE_SECRET on both ends{}", cause,
       refusal == Refusal::NoSecretAtAll ? ", or SLUICE_TRUST_NETWORK=1 on both to trust anyone" : "");
}

}  // namespace

Trust Trust::read(const Settings& settings) {
  const std::string secret = settings.text("SLUICE_SECRET").value_or("");
  return {std::string(trimmed(secret)), settings.flag("SLUICE_TRUST_NETWORK").value_or(false)};
}

Conversation::Conversation(End end, std::unique_ptr<Line> line, const Trust& trust, bool sameUser)
    : end_(end), line_(std::move(line)), trust_(trust), sameUser_(sameUser) {
  if (end == End::Listener) sendStep(*line_, Greeting{cipher_.publicKey(), !trust.secret.empty()});
}

template <class Step>
std::optional<Step> Conversation::receiveStep() {
  if (!recognized_) {
    const auto magic = line_->take(kMagic.size());
    if (!magic) return std::nullopt;
    if (*magic != kMagic)
      fail(NIXL_ERR_MISMATCH, "the other side does not speak the protocol of this Sluice's listener");
  }
  const auto bytes = line_->take(sizeof(Step));
  recognized_ = !bytes;
  return bytes ? std::optional(Reader(*bytes, "the handshake").get<Step>()) : std::nullopt;
}

bool Conversation::shakeHands() {
  return open_ = open_ || (end_ == End::Listener ? judgeCaller() : introduceSelf());
}

bool Conversation::judgeCaller() {
  const auto caller = receiveStep<Introduction>();
  if (!caller) return false;
  cipher_.agree(/*asServer=*/true, caller->publicKey, caller->usesSecret ? trust_.secret : "");
  Refusal refusal = Refusal::None;
  if (caller->usesSecret && trust_.secret.empty()) {
    refusal = Refusal::NoSecretAtListener;
  } else if (!caller->usesSecret && !sameUser_ && !trust_.network) {
    refusal = trust_.secret.empty() ? Refusal::NoSecretAtAll : Refusal::NoSecretAtCaller;
  } else if (!cipher_.open(bytesOf(caller->proof))) {
    refusal = Refusal::OtherSecret;
  }
  sendStep(*line_, Verdict{refusal == Refusal::None ? proofBy(cipher_) : Proof{}, refusal});
  if (refusal != Refusal::None) refuse(refusal);
  return true;
}

bool Conversation::introduceSelf() {
  if (!introduced_) {
    const auto greeting = receiveStep<Greeting>();
    if (!greeting) return false;
    // An agent with a secret does not drop it at a stranger's word.
    usesSecret_ = !trust_.secret.empty() && !sameUser_ && (greeting->hasSecret || !trust_.network);
    cipher_.agree(/*asServer=*/false, greeting->publicKey, usesSecret_ ? trust_.secret : "");
    sendStep(*line_, Introduction{cipher_.publicKey(), proofBy(cipher_), usesSecret_});
    introduced_ = true;
  }
  const auto verdict = receiveStep<Verdict>();
  if (!verdict) return false;
  if (verdict->refusal != Refusal::None || !cipher_.open(bytesOf(verdict->proof))) refuse(verdict->refusal);
  return true;
}

void Conversation::send(Kind kind, std::string_view body) {
  Writer frame;
  frame.putText(cipher_.seal(std::string(body).append(bytesOf(kind))));
  line_->send(frame.bytes());
}

std::optional<Message> Conversation::receive() {
  if (!coming_) {
    const auto size = line_->take(sizeof(uint64_t));
    if (!size) return std::nullopt;
    Reader reader(*size, "a message");
    coming_ = reader.get<uint64_t>();
    reader.require(*coming_ <= kMaxMetadataBytes + sizeof(Kind) + Cipher::kOverhead);
  }
  const auto sealed = line_->take(*coming_);
  if (!sealed) return std::nullopt;
  coming_.reset();
  auto body = cipher_.open(*sealed);
  if (!body || body->empty()) fail(NIXL_ERR_MISMATCH, "a message was changed on its way");
  const auto kind = static_cast<Kind>(body->back());
  body->pop_back();
  return Message{kind, std::move(*body)};
}

}  // namespace sluice::listener
