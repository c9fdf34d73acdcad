#include "discovery/listener/cipher.h"

#include <sodium.h>

#include <cstring>

#include "base/error.h"

namespace sluice::listener {
namespace {

static_assert(sizeof(Token) == crypto_kx_PUBLICKEYBYTES);
static_assert(sizeof(Token) == crypto_secretbox_KEYBYTES);
static_assert(Cipher::kOverhead == crypto_secretbox_MACBYTES);

using Nonce = std::array<unsigned char, crypto_secretbox_NONCEBYTES>;

Nonce nonceOf(uint64_t number) {
  Nonce nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  return nonce;
}

}  // namespace

Cipher::Cipher() {
  crypto_scalarmult_base(publicKey_.data(), privateKey_.data());
}

void Cipher::agree(bool asServer, const Token& theirs, std::string_view secret) {
  const auto exchange = asServer ? crypto_kx_server_session_keys : crypto_kx_client_session_keys;
  if (exchange(receiveKey_.data(), sendKey_.data(), publicKey_.data(), privateKey_.data(), theirs.data()) !=
      0)
    fail(NIXL_ERR_MISMATCH, "the handshake is malformed");
  for (Token* key : {&receiveKey_, &sendKey_}) *key = prove(*key, secret, {}, {});
}

std::string Cipher::seal(std::string_view message) {
  std::string sealed(message.size() + kOverhead, '\0');
  crypto_secretbox_easy(reinterpret_cast<unsigned char*>(sealed.data()), raw(message), message.size(),
                        nonceOf(sent_++).data(), sendKey_.data());
  return sealed;
}

std::optional<std::string> Cipher::open(std::string_view sealed) {
  if (sealed.size() < kOverhead) return std::nullopt;
  std::string message(sealed.size() - kOverhead, '\0');
  const int code = crypto_secretbox_open_easy(reinterpret_cast<unsigned char*>(message.data()), raw(sealed),
                                              sealed.size(), nonceOf(received_++).data(), receiveKey_.data());
  return code == 0 ? std::optional(std::move(message)) : std::nullopt;
}

}  // namespace sluice::listener
