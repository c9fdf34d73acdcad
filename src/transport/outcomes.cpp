#include "transport/outcomes.h"

#include "base/sync.h"

namespace sluice {

Outcome stillRegistered(const Batch& batch, const Chunk& chunk, Side side, const OwnRegions& regions,
                        uint64_t checkedAt, std::string_view owner) {
  if (regions.lastRemoval() <= checkedAt) return {};
  if (chunk.bytes == batch.bytes() && batch.segments().size() > Chunk::kMaxPieces) expectLongWork();
  const auto refused = batch.firstRefused(chunk, side, regions);
  return refused ? refusal(*refused, regions, owner) : Outcome{};
}

Outcome refusal(const Range& range, const OwnRegions& regions, std::string_view owner) {
  if (regions.closed()) return peerGone(owner);
  return {NIXL_ERR_NOT_FOUND, fmt::format("agent {} has deregistered {}; after registering it again, make "
                                          "new lists and requests, at a peer from new metadata",
                                          inQuotes(owner), describe(range))};
}

Outcome copyAs(std::string_view copier, std::span<const Piece> pieces, Stores stores) {
  if (copyPieces(pieces, stores)) return {};
  return {NIXL_ERR_BACKEND, fmt::format("agent {} could not touch memory of this request: it was freed while "
                                        "still registered, or is read-only",
                                        inQuotes(copier))};
}

Outcome peerGone(std::string_view peer) {
  return {NIXL_ERR_REMOTE_DISCONNECT,
          fmt::format("agent {} has exited, died or been destroyed; if it restarts, load its new metadata",
                      inQuotes(peer))};
}

Outcome noPath(std::string_view peer, std::string_view why) {
  return {NIXL_ERR_NOT_SUPPORTED,
          fmt::format("no path leads to agent {}: {}. Set SLUICE_TRANSPORTS=all on both ends", inQuotes(peer),
                      why)};
}

Outcome canceled() {
  return {NIXL_ERR_CANCELED, "the request was cancelled"};
}

void requireVersion(std::string_view peer, uint32_t theirs, uint32_t ours) {
  if (theirs == ours) return;
  fail(NIXL_ERR_MISMATCH, "agent {} speaks protocol {} and this Sluice {}: run one version on both ends",
       inQuotes(peer), theirs, ours);
}

}  // namespace sluice
