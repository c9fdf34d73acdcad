// Unix sockets whose names belong to the network namespace and leave no file behind. No call blocks.
#pragma once

#include <sys/socket.h>

#include <string_view>

#include "base/fd.h"

namespace sluice {

Fd listenAbstract(std::string_view name, int type);
// Gives an empty Fd on failure, and leaves the cause in errno.
Fd connectAbstract(std::string_view name, int type);
// Its pid is 0 if it is outside our pid namespace.
ucred peerOf(const Fd& socket);

}  // namespace sluice
