#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/fd.h"
#include "base/reactor.h"

namespace sluice {

// Takes calls on a listening socket and holds each until it has proven the key. Strangers cost bounded time
// and descriptors. It lives on the progress thread.
class Acceptor {
 public:
  class Caller {
   public:
    virtual ~Caller() = default;
    // Handles what has arrived. True once the handshake is over; throws to turn the caller away.
    virtual bool advance() = 0;
    // Called after that, when the socket is no longer watched.
    virtual void admit() = 0;
  };
  // Null to hang up at once.
  using Greet = std::function<std::unique_ptr<Caller>(Fd socket)>;

  Acceptor(Reactor& reactor, Fd listener, Greet greet);
  ~Acceptor();

  void tick(Duration elapsed);

 private:
  struct Call {
    int fd;
    std::unique_ptr<Caller> caller;
    Duration waited{};
  };
  using Calls = std::map<uint64_t, Call>;  // oldest first

  void acceptAll();
  void advance(uint64_t number);
  Calls::iterator dismiss(Calls::iterator call);

  Reactor& reactor_;
  Fd listener_;
  Greet greet_;
  Calls calls_;
  uint64_t accepted_ = 0;
  bool behind_ = false;   // callers may be waiting, of whom no event will tell
  bool starved_ = false;  // of descriptors
};

}  // namespace sluice
