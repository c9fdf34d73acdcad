#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

namespace sluice {

// Where a server listens.
struct Endpoint {
  std::string host;
  uint16_t port = 0;

  // Takes a name or an address as people write them, IPv6 with brackets or without.
  static Endpoint of(std::string_view host, int port);
  std::string text() const;
  bool operator<(const Endpoint& other) const {
    return std::tie(host, port) < std::tie(other.host, other.port);
  }
};

}  // namespace sluice
