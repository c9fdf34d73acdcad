#pragma once

#include "storage/slice.h"

namespace sluice::storage::s3 {

struct Object final : Target {
  explicit Object(std::string objectKey) : key(std::move(objectKey)) {}
  bool sameAs(const Target& other) const override { return key == static_cast<const Object&>(other).key; }
  std::string name() const override { return fmt::format("object {}", inQuotes(key)); }

  const std::string key;
};

inline const std::string& keyOf(const Share& share) {
  return static_cast<const Object&>(*share.target).key;
}

// The size of libcurl's buffer for a body: large enough to spare system calls, small enough to stay cached.
inline long bufferFor(uint64_t bodyBytes) {
  return static_cast<long>(std::clamp(bodyBytes, 16 * kKiB, 256 * kKiB));
}

}  // namespace sluice::storage::s3
