#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/crypto.h"

namespace sluice::listener {

// One end of an encrypted conversation. Its keys come from a fresh key exchange and the shared secret
// together, so a recording gives away neither the messages nor a way to guess at the secret.
class Cipher {
 public:
  static constexpr size_t kOverhead = 16;

  Cipher();
  const Token& publicKey() const { return publicKey_; }
  // Throws if the other side's key is no key.
  void agree(bool asServer, const Token& theirs, std::string_view secret);

  std::string seal(std::string_view message);
  // Nothing unless it is the other side's next message, unchanged and under the same secret.
  std::optional<std::string> open(std::string_view sealed);

 private:
  Token publicKey_{};
  Token privateKey_ = randomToken();
  Token sendKey_{};
  Token receiveKey_{};
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

}  // namespace sluice::listener
