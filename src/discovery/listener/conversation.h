// A connection to a listener, from either end.
//
//   listener: Greeting, with a public key
//   caller:   Introduction, with its own and a proof of the secret, which is empty if it uses none
//   listener: Verdict, with its proof
//
// Sealed messages follow: the caller's requests, each with one reply.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/settings.h"
#include "discovery/listener/cipher.h"
#include "net/line.h"

namespace sluice::listener {

// Whom an agent talks to beyond its own user in its own network namespace.
struct Trust {
  std::string secret;
  bool network = false;

  static Trust read(const Settings& settings);
};

enum class Kind : uint8_t {
  Load,  // metadata
  Fetch,
  Forget,    // the caller's uint64 instance, and its name
  Done,      // or to a Fetch, metadata
  DoneBare,  // metadata without regions
  Failed,    // the cause
};

struct Message {
  Kind kind;
  std::string body;
};

class Conversation {
 public:
  enum class End { Listener, Caller };

  // `sameUser` if the kernel has vouched for the other side.
  Conversation(End end, std::unique_ptr<Line> line, const Trust& trust, bool sameUser);

  // True once the handshake is over. Throws NIXL_ERR_NOT_ALLOWED, with what this end should set, on a
  // refusal.
  bool shakeHands();

  // For the caller: whether the listener may be given our key.
  bool trustsListener() const { return sameUser_ || usesSecret_ || trust_.network; }

  void send(Kind kind, std::string_view body);
  std::optional<Message> receive();

  Line& line() const { return *line_; }

 private:
  bool judgeCaller();
  bool introduceSelf();
  template <class Step>
  std::optional<Step> receiveStep();

  const End end_;
  std::unique_ptr<Line> line_;
  const Trust& trust_;
  const bool sameUser_;
  Cipher cipher_;
  bool recognized_ = false;  // the next step's magic has come
  bool usesSecret_ = false;
  bool introduced_ = false;
  bool open_ = false;
  std::optional<uint64_t> coming_;  // the size of the next message
};

}  // namespace sluice::listener
