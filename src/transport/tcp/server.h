#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "net/acceptor.h"
#include "transport/tcp/handshake.h"
#include "transport/tcp/interfaces.h"
#include "transport/tcp/responder.h"

namespace sluice::tcp {

// The target's side of the transport: it listens, and gives each proven stream to its session's responder.
// All but publishUnread() runs on the progress thread, or once that has stopped.
class Server {
 public:
  Server(Switchboard& board, const Interfaces& interfaces, Fd listener);
  ~Server() { stop(); }

  void stop();
  void tick(Duration elapsed);
  // Cheap unless the agent's unread notifications have changed.
  void publishUnread();

 private:
  struct Caller;
  struct Session {
    uint32_t epoch;
    std::shared_ptr<Responder> responder;
  };

  void admit(Answering& handshake);
  void holdLifeline(TcpSocket socket);
  void retire(uint64_t session);
  std::vector<std::pair<uint64_t, Session>> sessions() const;

  Switchboard& board_;
  std::optional<Acceptor> acceptor_;
  std::unordered_map<int, TcpSocket> lifelines_;
  mutable Mutex mutex_;  // for changes to sessions_, and for other threads to read it
  std::unordered_map<uint64_t, Session> sessions_;
  std::atomic<uint64_t> unreadSteps_{0};

  // How many notifications came in each session without streams, whose initiator may be dead or cut off.
  std::unordered_map<uint64_t, uint64_t> delivered_;
  std::deque<uint64_t> deliveredOrder_;
};

}  // namespace sluice::tcp
