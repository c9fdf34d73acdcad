// What an agent tells its peers, as bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "memory/regions.h"
#include "transport/transport.h"

namespace sluice {

// What it takes to reach an agent.
struct Contact {
  Token key{};
  PathSet paths = 0;
  Addresses addresses;
};

struct Metadata {
  uint64_t instance = 0;
  std::string name;
  std::optional<Contact> contact;
  RegionSnapshot regions;

  std::string encode() const;
  // Throws NIXL_ERR_MISMATCH for bytes that are cut, damaged or not ours.
  static Metadata decode(std::string_view blob);
};

}  // namespace sluice
