// A link's Unix socket. It proves the key, passes descriptors, wakes the peer and reveals its death. Its name
// is abstract, so no file is left behind. No call blocks.
#pragma once

#include <sys/types.h>

#include <array>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace sluice::shm {

struct Packet {
  std::string bytes;
  std::array<Fd, 2> files;
};

class Socket {
 public:
  Socket() = default;
  explicit Socket(Fd fd) : fd_(std::move(fd)) {}

  static Fd listen(uint64_t instance);
  // Gives an empty Socket on failure, and leaves the cause in errno.
  static Socket connect(uint64_t instance);

  // False if the socket is full or closed.
  bool send(std::string_view bytes, std::initializer_list<int> files = {}) const;
  enum class Received { Packet, Nothing, End };
  Received receive(Packet& packet) const;
  void shutdown() const;

  // 0 if the peer is outside our pid namespace.
  pid_t peerPid() const;
  int fd() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  Fd fd_;
};

}  // namespace sluice::shm
