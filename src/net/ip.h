#pragma once

#include <ifaddrs.h>
#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace sluice {

// An IPv6 address, or an IPv4 one mapped into that space. All zeros is none.
struct Ip {
  std::array<uint8_t, 16> bytes{};

  static Ip of(const sockaddr& address);  // none for another family
  bool isV4() const;
  bool isLoopback() const;
  bool isUnspecified() const;
  bool isLinkLocalV6() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  bool sharesSubnet(const Ip& other, const Ip& mask) const;
  std::string text() const;

  explicit operator bool() const { return *this != Ip{}; }
  bool operator==(const Ip&) const = default;
};

// Visits those that have an address and a mask.
void forEachInterfaceAddress(const std::function<void(const ifaddrs&)>& visit);

// What the socket calls take.
class SocketAddress {
 public:
  SocketAddress() = default;
  SocketAddress(const Ip& ip, uint16_t port);

  sockaddr* get() { return &storage_.any; }
  int family() const { return storage_.any.sa_family; }
  uint16_t port() const;

  socklen_t length = sizeof storage_;

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_{};
};

}  // namespace sluice
