#include "discovery/listener/local_door.h"

#include <sys/socket.h>

#include <algorithm>

#include "net/abstract_socket.h"

namespace sluice::listener {
namespace {

std::string nameOf(uint16_t port) {
  return fmt::format("sluice-listener-{}", port);
}

// The kernel sends to an address of its own from that address. Connecting a datagram socket sends nothing.
bool isOwn(const Ip& ip) {
  SocketAddress to(ip, 1);
  SocketAddress from;
  const Fd probe = Fd::from([&] { return socket(to.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (connect(probe.get(), to.get(), to.length) != 0 ||
      getsockname(probe.get(), from.get(), &from.length) != 0)
    return false;
  const Ip source = Ip::of(*from.get());
  return source == ip || source.isLoopback();
}

}  // namespace

Fd openLocalDoor(uint16_t port) {
  return listenAbstract(nameOf(port), SOCK_STREAM);
}

std::optional<TcpSocket> enterLocalDoor(std::span<const Ip> addresses, uint16_t port) {
  if (std::none_of(addresses.begin(), addresses.end(), isOwn)) return std::nullopt;
  Fd socket = connectAbstract(nameOf(port), SOCK_STREAM);
  return socket && isSameUser(socket) ? std::optional(TcpSocket(std::move(socket))) : std::nullopt;
}

bool isSameUser(const Fd& socket) {
  return peerOf(socket).uid == geteuid();
}

}  // namespace sluice::listener
