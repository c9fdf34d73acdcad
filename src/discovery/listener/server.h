#pragma once

#include <list>
#include <memory>
#include <optional>

#include "discovery/listener/conversation.h"
#include "discovery/service.h"
#include "net/acceptor.h"

namespace sluice::listener {

// Answers the callers of an agent's listener.
class Server {
 public:
  // Throws if the port is taken. With 0 the kernel picks one.
  Server(Reactor& reactor, const Trust& trust, Subscriber& subscriber, uint16_t port);

  uint16_t port() const { return port_; }
  // Gives the time of its next turn.
  Instant work();

 private:
  struct Caller;

  std::unique_ptr<Acceptor::Caller> greet(Fd socket, bool sameUser);
  void noteRefusal(const std::string& caller, const Error& error);
  bool serve(Conversation& conversation);
  Message answer(const Message& request);

  Reactor& reactor_;
  const Trust& trust_;
  Subscriber& subscriber_;
  uint16_t port_ = 0;
  std::optional<Acceptor> local_;
  std::optional<Acceptor> network_;
  std::list<std::unique_ptr<Conversation>> conversations_;
  Instant lastTick_ = Clock::now();
  Instant quietUntil_;
};

}  // namespace sluice::listener
