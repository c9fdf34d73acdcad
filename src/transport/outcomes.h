// The ways in which a transfer fails on any path, so that each is worded once.
#pragma once

#include <string_view>

#include "base/error.h"
#include "memory/batch.h"
#include "memory/copy.h"
#include "memory/regions.h"

namespace sluice {

// Whether `side` of the chunk is still registered, having been so as of `checkedAt`. Needs a pin.
Outcome stillRegistered(const Batch& batch, const Chunk& chunk, Side side, const OwnRegions& regions,
                        uint64_t checkedAt, std::string_view owner);

// copyPieces, with a fault as the failure of the agent that copies.
Outcome copyAs(std::string_view copier, std::span<const Piece> pieces, Stores stores);

// What the owner of a range tells whoever reaches for it too late.
Outcome refusal(const Range& range, const OwnRegions& regions, std::string_view owner);
Outcome peerGone(std::string_view peer);
Outcome noPath(std::string_view peer, std::string_view why);
Outcome canceled();

void requireVersion(std::string_view peer, uint32_t theirs, uint32_t ours);

}  // namespace sluice
