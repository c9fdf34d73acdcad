#include "net/tcp_socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <csignal>
#include <fstream>

#include "base/limits.h"

namespace sluice {
namespace {

// A link that has acknowledged nothing for this long counts as cut. A mistake costs only a redial.
constexpr std::chrono::milliseconds kLinkTimeout = 3s;
constexpr int kWatchfulProbeSeconds = 1;
constexpr int kIdleProbeSeconds = 20;
// Beyond what is in flight. More would make small requests wait, and let a slow link hoard chunks.
constexpr int kMostUnsentBytes = 256 * kKiB;
constexpr Seconds kLocalRoundTrip = 500us;

template <class T>
void set(int fd, int level, int option, const T& value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

// The name of the host's congestion control, if that is a version of BBR.
std::string hostsBbr() {
  std::string name;
  std::ifstream("/proc/sys/net/ipv4/tcp_congestion_control") >> name;
  return name.starts_with("bbr") ? name : "";
}

void setCongestionControl(int fd, std::string_view name) {
  setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size());
}

// On a local link BBR's pacing costs a third of the speed, and it cannot be turned off once connected. So a
// socket starts on Reno, which any user may choose, and tune() gives BBR back to a long link.
Fd newSocket(int family) {
  Fd fd = Fd::from([=] { return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (fd && !hostsBbr().empty()) setCongestionControl(fd.get(), "reno");
  return fd;
}

SocketAddress localAddress(int fd) {
  SocketAddress address;
  getsockname(fd, address.get(), &address.length);
  return address;
}

size_t movedBytes(ssize_t result) {
  if (result < 0 && errno != EAGAIN) throw Broken(errno);
  return std::max<ssize_t>(result, 0);
}

// splice has no MSG_NOSIGNAL, and the calling thread may be the application's.
class NoSigpipe {
 public:
  NoSigpipe() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  ~NoSigpipe() {
    if (sigismember(&before_, SIGPIPE)) return;
    const timespec now{};
    if (mayBeRaised) sigtimedwait(&sigpipe_, nullptr, &now);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  bool mayBeRaised = true;

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

}  // namespace

TcpSocket::Listener TcpSocket::listen(const PortRange& ports,
                                      const std::function<void(uint16_t port)>& onBound) {
  constexpr Ip kAnyV4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  for (unsigned port = ports.first; port <= ports.last; ++port) {
    Fd fd = newSocket(AF_INET6);
    SocketAddress address(fd ? Ip{} : kAnyV4, port);
    if (!fd) fd = newSocket(AF_INET);  // the kernel may lack IPv6
    if (!fd) failSystem("listen for peers on other hosts");
    set(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (port != 0) set(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);  // for a restart on the same port
    if (bind(fd.get(), address.get(), address.length) == 0) {
      const uint16_t bound = localAddress(fd.get()).port();
      if (onBound) onBound(bound);
      if (::listen(fd.get(), SOMAXCONN) == 0) return {std::move(fd), bound};
    }
    if (errno != EADDRINUSE || port == 0) failSystem(fmt::format("listen on TCP port {}", port));
  }
  if (ports.first == ports.last) fail(NIXL_ERR_BACKEND, "TCP port {} is taken: {}", ports.first, ports.cure);
  fail(NIXL_ERR_BACKEND, "the TCP ports from {} to {} are all taken: {}", ports.first, ports.last,
       ports.cure);
}

TcpSocket TcpSocket::connect(const Ip& source, const Ip& target, uint16_t port) {
  SocketAddress to(target, port);
  Fd fd = newSocket(to.family());
  if (!fd) throw Broken(errno);
  TcpSocket made(std::move(fd));
  if (SocketAddress from(source, 0); source) {
    set(made.fd(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (bind(made.fd(), from.get(), from.length) != 0) throw Broken(errno);
  }
  if (::connect(made.fd(), to.get(), to.length) != 0 && errno != EINPROGRESS) throw Broken(errno);
  return made;
}

// The buffers' sizes are left alone, since setting them turns the kernel's autotuning off.
TcpSocket::TcpSocket(Fd fd) : fd_(std::move(fd)) {
  set(this->fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  set(this->fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, kMostUnsentBytes);
  set(this->fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(kLinkTimeout.count()));
  set(this->fd(), IPPROTO_TCP, TCP_KEEPINTVL, kWatchfulProbeSeconds);
  setWatchful(true);
  set(this->fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
}

size_t TcpSocket::send(std::string_view bytes) const {
  return movedBytes(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

size_t TcpSocket::receive(std::span<std::byte> room) const {
  const ssize_t got = recv(fd(), room.data(), room.size(), 0);
  if (got == 0) throw Broken(Broken::kClosed);
  return movedBytes(got);
}

size_t TcpSocket::spliceFrom(int pipe, size_t bytes) const {
  NoSigpipe guard;
  const size_t moved = movedBytes(splice(pipe, nullptr, fd(), nullptr, bytes, SPLICE_F_NONBLOCK));
  guard.mayBeRaised = moved < bytes;
  return moved;
}

void TcpSocket::requireUnbroken() const {
  int code = 0;
  socklen_t size = sizeof code;
  getsockopt(fd(), SOL_SOCKET, SO_ERROR, &code, &size);
  if (code != 0) throw Broken(code);
}

void TcpSocket::requireQuiet() const {
  if (std::byte unexpected; receive({&unexpected, 1}) != 0) throw Broken(EPROTO);
}

void TcpSocket::tune() const {
  setWatchful(false);
  if (roundTrip() < kLocalRoundTrip) return;
  if (const std::string bbr = hostsBbr(); !bbr.empty()) setCongestionControl(fd(), bbr);
}

void TcpSocket::acknowledge() const {
  set(fd(), IPPROTO_TCP, TCP_QUICKACK, 1);
  set(fd(), IPPROTO_TCP, TCP_QUICKACK, 0);
}

void TcpSocket::setWatchful(bool watchful) const {
  set(fd(), IPPROTO_TCP, TCP_KEEPIDLE, watchful ? kWatchfulProbeSeconds : kIdleProbeSeconds);
}

void TcpSocket::abortOnClose() const {
  set(fd(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
}

Ip TcpSocket::localIp() const {
  return Ip::of(*localAddress(fd()).get());
}

Ip TcpSocket::peerIp() const {
  SocketAddress address;
  getpeername(fd(), address.get(), &address.length);
  return Ip::of(*address.get());
}

Seconds TcpSocket::roundTrip() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::chrono::microseconds(info.tcpi_min_rtt);
}

bool TcpSocket::allAcknowledged() const {
  int queued = 0;
  ioctl(fd(), SIOCOUTQ, &queued);
  return queued == 0;
}

}  // namespace sluice
