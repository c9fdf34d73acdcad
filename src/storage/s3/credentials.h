// Where an agent's AWS keys come from.
#pragma once

#include <atomic>
#include <functional>

#include "http/http.h"
#include "storage/s3/config.h"

namespace sluice::storage::s3 {

struct Credentials {
  std::string id;  // empty for none: requests then go unsigned
  std::string secret;
  std::string token;
  std::optional<std::chrono::system_clock::time_point> expiry;

  void sign(Http::Exchange& exchange, const std::string& region, const char* service) const;
};

// It may block for a while, but not once `stopping` is set. Throws on failure, and never shows a secret.
using CredentialSource = std::function<Credentials(const std::atomic<bool>& stopping)>;

// The first source that is set up, in the order of AWS's SDKs.
CredentialSource findCredentials(const Context& context, const Profiles& profiles, const Config& config);

// None if nothing answers at `server`, as on every host outside EC2.
Credentials fromInstanceMetadata(const std::string& server, const std::atomic<bool>& stopping);

}  // namespace sluice::storage::s3
