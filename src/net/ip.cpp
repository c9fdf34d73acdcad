#include "net/ip.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace sluice {
namespace {

constexpr std::array<uint8_t, 12> kV4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kV4At = kV4Prefix.size();

}  // namespace

Ip Ip::of(const sockaddr& address) {
  Ip ip;
  if (address.sa_family == AF_INET6) {
    std::memcpy(ip.bytes.data(), &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, sizeof(in6_addr));
  } else if (address.sa_family == AF_INET) {
    std::copy(kV4Prefix.begin(), kV4Prefix.end(), ip.bytes.begin());
    std::memcpy(&ip.bytes[kV4At], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, sizeof(in_addr));
  }
  return ip;
}

bool Ip::isV4() const {
  return std::equal(kV4Prefix.begin(), kV4Prefix.end(), bytes.begin());
}

bool Ip::isLoopback() const {
  return isV4() ? bytes[kV4At] == IN_LOOPBACKNET
                : std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

bool Ip::isUnspecified() const {
  return std::all_of(bytes.begin() + (isV4() ? kV4At : 0), bytes.end(),
                     [](uint8_t byte) { return byte == 0; });
}

bool Ip::sharesSubnet(const Ip& other, const Ip& mask) const {
  for (size_t i = 0; i < bytes.size(); ++i) {
    if ((bytes[i] ^ other.bytes[i]) & mask.bytes[i]) return false;
  }
  return isV4() == other.isV4();
}

std::string Ip::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(isV4() ? AF_INET : AF_INET6, &bytes[isV4() ? kV4At : 0], text.data(), text.size());
}

void forEachInterfaceAddress(const std::function<void(const ifaddrs&)>& visit) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) failSystem("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* each = first; each; each = each->ifa_next) {
    if (each->ifa_addr && each->ifa_netmask) visit(*each);
  }
}

SocketAddress::SocketAddress(const Ip& ip, uint16_t port) {
  if (ip.isV4()) {
    storage_.v4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {}, .sin_zero = {}};
    std::memcpy(&storage_.v4.sin_addr, &ip.bytes[kV4At], sizeof(in_addr));
    length = sizeof(sockaddr_in);
  } else {
    storage_.v6.sin6_family = AF_INET6;
    storage_.v6.sin6_port = htons(port);
    std::memcpy(&storage_.v6.sin6_addr, ip.bytes.data(), sizeof(in6_addr));
  }
}

uint16_t SocketAddress::port() const {
  return ntohs(family() == AF_INET ? storage_.v4.sin_port : storage_.v6.sin6_port);
}

}  // namespace sluice
