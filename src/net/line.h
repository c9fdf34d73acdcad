#pragma once

#include <optional>
#include <string>

#include "base/reactor.h"
#include "net/tcp_socket.h"

namespace sluice {

// A connection with buffers, which wakes a reactor's sleeper when it can go on. Calls throw Broken.
class Line {
 public:
  explicit Line(TcpSocket socket) : socket_(std::move(socket)) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line();

  void wakes(Reactor& reactor);
  const TcpSocket& socket() const { return socket_; }

  void send(std::string_view bytes);
  // Sends what it can of what is queued, and says whether that was all.
  bool flush();
  // Flushes, and gives the next `count` bytes once they have all come.
  std::optional<std::string> take(size_t count);
  // The last time that bytes moved.
  Instant lastActive() const { return lastActive_; }

 private:
  TcpSocket socket_;
  Reactor* reactor_ = nullptr;
  std::string out_;
  size_t sent_ = 0;
  std::string in_;
  Instant lastActive_ = Clock::now();
};

}  // namespace sluice
