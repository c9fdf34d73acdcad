#include "net/endpoint.h"

#include "base/error.h"
#include "base/text.h"

namespace sluice {

Endpoint Endpoint::of(std::string_view host, int port) {
  std::string name = folded(host);
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  const bool hasPort = std::count(name.begin(), name.end(), ':') == 1;
  if (name.empty() || hasPort || name.find_first_of(std::string_view(" /[\n\0", 5)) != std::string::npos)
    fail(NIXL_ERR_INVALID_PARAM, "{} is not a host name or an address; the port goes apart", inQuotes(host));
  if (name.find('%') != std::string::npos)
    fail(NIXL_ERR_INVALID_PARAM, "{} is link-local: use a routable address", inQuotes(host));
  if (port < 1 || port > UINT16_MAX) fail(NIXL_ERR_INVALID_PARAM, "the port is {}: use 1 to 65535", port);
  return {std::move(name), static_cast<uint16_t>(port)};
}

std::string Endpoint::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace sluice
