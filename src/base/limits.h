// The limits that docs/api.md states.
#pragma once

#include <cstdint>

namespace sluice {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

inline constexpr uint64_t kMaxDescriptors = uint64_t{1} << 26;  // in a list or a request
inline constexpr uint64_t kMaxStridedBlocks = INT32_MAX;        // indices are ints
inline constexpr uint64_t kMaxNotificationBytes = 16 * kMiB;
inline constexpr uint64_t kMaxUnreadBytes = kGiB;
inline constexpr uint64_t kMaxMetadataBytes = 256 * kMiB;
inline constexpr uint64_t kMaxNameBytes = 4 * kKiB;

}  // namespace sluice
