#include "base/crypto.h"

#include <sodium.h>

#include <string>

#include "base/error.h"

namespace sluice {
namespace {

void startSodium() {
  static const bool started = sodium_init() >= 0;
  if (!started) fail(NIXL_ERR_BACKEND, "libsodium did not start");
}

const unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

Token randomToken() {
  startSodium();
  Token token;
  randombytes_buf(token.data(), token.size());
  return token;
}

uint64_t randomId() {
  startSodium();
  uint64_t id = 0;
  while (id == 0) randombytes_buf(&id, sizeof id);
  return id;
}

Token prove(const Token& key, std::string_view role, const Token& first, const Token& second) {
  static_assert(sizeof(Token) == crypto_auth_KEYBYTES);
  static_assert(sizeof(Token) == crypto_auth_BYTES);
  startSodium();
  std::string message(role);
  message.append(first.begin(), first.end()).append(second.begin(), second.end());
  Token proof;
  crypto_auth(proof.data(), raw(message), message.size(), key.data());
  return proof;
}

bool sameToken(const Token& left, const Token& right) {
  return crypto_verify_32(left.data(), right.data()) == 0;
}

uint64_t checksum(std::string_view bytes) {
  startSodium();
  constexpr std::array<unsigned char, crypto_shorthash_KEYBYTES> kKey{};
  uint64_t sum = 0;
  crypto_shorthash(reinterpret_cast<unsigned char*>(&sum), raw(bytes), bytes.size(), kKey.data());
  return sum;
}

}  // namespace sluice
