#pragma once

#include <string>

#include "storage/s3/profiles.h"
#include "storage/store.h"

namespace sluice::storage::s3 {

// S3's limits.
inline constexpr uint64_t kSmallestPart = 5 * kMiB;
inline constexpr uint64_t kLargestPart = 5 * kGiB;
inline constexpr uint64_t kMostParts = 10'000;
inline constexpr size_t kLongestKey = 1024;

struct Config {
  std::string bucket;
  std::string region;
  std::string server;     // scheme, host and port
  std::string bucketUrl;  // without the last slash
  std::string caFile;
  unsigned threads = 1;
  unsigned connections = 1;          // of all threads together
  std::optional<unsigned> attempts;  // if the user has chosen
  uint64_t multipartFrom = 0;        // likewise; it is also the size of a part
  bool checksums = false;
  Seconds stallTimeout{};

  static Config read(const Context& context, const Profiles::Profile& profile);
};

// Of a service at AWS itself.
std::string awsHost(std::string_view service, const std::string& region);

}  // namespace sluice::storage::s3
