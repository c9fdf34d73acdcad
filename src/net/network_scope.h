#pragma once

#include <sys/stat.h>

#include <fmt/core.h>

#include <fstream>
#include <string>

namespace sluice {

// Equal for threads that share loopback and abstract sockets: the boot and the network namespace.
inline std::string networkScope() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network {};
  stat("/proc/thread-self/ns/net", &network);
  return fmt::format("{}/{}", boot, network.st_ino);
}

}  // namespace sluice
