#include "discovery/listener/local_door.h"

#include <sys/socket.h>

#include <algorithm>

#include "net/abstract_socket.h"

namespace sluice::listener {
namespace {

std::string nameOf(uint16_t port) {
  return fmt::format("sluice-listener-{}", port);
}

bool isOwn(const Ip& ip) {
  if (ip.isLoopback() || ip.isUnspecified()) return true;
  bool found = false;
  forEachInterfaceAddress([&](const ifaddrs& each) { found |= Ip::of(*each.ifa_addr) == ip; });
  return found;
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
