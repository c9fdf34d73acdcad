// Which paths an agent may use, from SLUICE_TRANSPORTS or else UCX_TLS.
#pragma once

#include <cstdint>
#include <string>

#include "base/settings.h"

namespace sluice {

using PathSet = uint32_t;
inline constexpr PathSet kPathLocal = 1;
inline constexpr PathSet kPathShm = 2;  // the ring, and mapped memory
inline constexpr PathSet kPathCma = 4;  // process_vm_readv
inline constexpr PathSet kPathCuda = 8;
inline constexpr PathSet kPathUcx = 16;
inline constexpr PathSet kPathTcp = 32;
inline constexpr PathSet kAllPaths = 63;

// By a name of SLUICE_TRANSPORTS. Throws for any other.
PathSet pathsNamed(const std::string& name);

struct PathPolicy {
  PathSet allowed = kAllPaths;
  std::string setting;  // NAME=value, for messages

  static PathPolicy read(const Settings& settings);
  // Which setting, ours or else the peer's, rules these paths out.
  std::string whyNot(PathSet paths) const;
};

}  // namespace sluice
