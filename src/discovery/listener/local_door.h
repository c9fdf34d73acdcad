// Beside its TCP port a listener has an abstract Unix socket, named after the port. Only its own network
// namespace can reach that, and there the kernel says which user calls.
#pragma once

#include <optional>
#include <span>

#include "net/tcp_socket.h"

namespace sluice::listener {

Fd openLocalDoor(uint16_t port);
// If one of the addresses is this host's, and a listener of this user has that port.
std::optional<TcpSocket> enterLocalDoor(std::span<const Ip> addresses, uint16_t port);
bool isSameUser(const Fd& socket);

}  // namespace sluice::listener
