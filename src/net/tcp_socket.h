// A TCP socket. No call blocks.
#pragma once

#include <cerrno>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "net/ip.h"

namespace sluice {

// A connection has ended or cannot be made.
class Broken : public Error {
 public:
  static constexpr int kClosed = 0;  // by the other side, in good order

  explicit Broken(int cause)
      : Error(NIXL_ERR_REMOTE_DISCONNECT, cause == kClosed ? "the other side hung up" : errnoText(cause)),
        code(cause) {}
  explicit Broken(const std::string& cause) : Error(NIXL_ERR_REMOTE_DISCONNECT, cause), code(ECONNABORTED) {}

  int code;  // an errno
};

struct PortRange {
  unsigned first = 0;  // 0 leaves it to the kernel
  unsigned last = 0;
  std::string cure;  // for when all are taken
};

class TcpSocket {
 public:
  struct Listener {
    Fd fd;
    uint16_t port;
  };
  // On every address, at the first free port. `onBound` runs before the first call can come.
  static Listener listen(const PortRange& ports, const std::function<void(uint16_t port)>& onBound = {});
  // Begins to connect, from `source` if there is one. A later failure shows in receive().
  static TcpSocket connect(const Ip& source, const Ip& target, uint16_t port);

  explicit TcpSocket(Fd fd);

  // Each gives the number of bytes, 0 if the call would block, and throws Broken.
  size_t send(std::string_view bytes) const;
  size_t receive(std::span<std::byte> room) const;
  size_t spliceFrom(int pipe, size_t bytes) const;

  void requireUnbroken() const;
  // Throws Broken if anything has come, or the connection has ended.
  void requireQuiet() const;

  // Call once the handshake has measured the link.
  void tune() const;
  // Whether the kernel probes a quiet link often enough to find it cut within seconds.
  void setWatchful(bool watchful) const;
  // Acknowledges what has been read, and has the kernel hold back the next acknowledgement.
  void acknowledge() const;
  // Makes closing drop what is unsent and reset the connection.
  void abortOnClose() const;

  bool established() const { return static_cast<bool>(peerIp()); }
  Ip localIp() const;
  Ip peerIp() const;  // none unless it is established
  Seconds roundTrip() const;
  bool allAcknowledged() const;  // by the other side's kernel
  int fd() const { return fd_.get(); }

 private:
  Fd fd_;
};

}  // namespace sluice
