#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace sluice {

// Where a server listens.
struct Endpoint {
  std::string host;
  uint16_t port = 0;

  // Takes a name or an address as people write them, IPv6 with brackets or without.
  static Endpoint of(std::string_view host, int port);
  std::string text() const;
  std::strong_ordering operator<=>(const Endpoint&) const = default;
};

}  // namespace sluice
