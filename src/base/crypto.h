#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace sluice {

// A key, a challenge or a proof.
using Token = std::array<unsigned char, 32>;

Token randomToken();
uint64_t randomId();  // never 0

// An HMAC that only a holder of `key` can make. `role` keeps one side from replaying the other's.
Token prove(const Token& key, std::string_view role, const Token& first, const Token& second);
bool sameToken(const Token& left, const Token& right);  // in constant time

// Catches damage, not forgery.
uint64_t checksum(std::string_view bytes);

std::string base64(std::string_view bytes);

// As libsodium takes them.
inline const unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace sluice
