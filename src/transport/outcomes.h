// The ways in which a transfer fails on any path, so that each is worded once.
#pragma once

#include <string_view>

#include "base/error.h"
#include "memory/batch.h"
#include "memory/regions.h"

namespace sluice {

// Whether `side` of the chunk is still registered, having been so as of `checkedAt`. Needs a pin.
Outcome stillRegistered(const Batch& batch, const Chunk& chunk, Side side, const OwnRegions& regions,
                        uint64_t checkedAt, std::string_view owner);

// What the owner of a range tells whoever reaches for it too late.
Outcome refusal(const Range& range, const OwnRegions& regions, std::string_view owner);
Outcome memoryFault(std::string_view copier);
Outcome peerGone(std::string_view peer);
Outcome canceled();

}  // namespace sluice
