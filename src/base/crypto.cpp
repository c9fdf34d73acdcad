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

std::string base64(std::string_view bytes) {
  std::string text(sodium_base64_encoded_len(bytes.size(), sodium_base64_VARIANT_ORIGINAL), '\0');
  sodium_bin2base64(text.data(), text.size(), raw(bytes), bytes.size(), sodium_base64_VARIANT_ORIGINAL);
  text.pop_back();
  return text;
}

}  // namespace sluice
