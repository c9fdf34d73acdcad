// The copy kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "memory/batch.h"

namespace sluice {

struct Piece {
  std::byte* to;
  const std::byte* from;
  size_t len;
};

// The pieces of one chunk.
class PieceList {
 public:
  void add(std::byte* to, const std::byte* from, size_t len) { pieces_[count_++] = {to, from, len}; }
  std::span<const Piece> pieces() const { return {pieces_.data(), count_}; }

 private:
  size_t count_ = 0;
  std::array<Piece, Chunk::kMaxPieces> pieces_;
};

enum class Stores {
  Cached,     // for bytes that are read again soon
  Streaming,  // past the caches, which saves reading the old contents first
};

// How to store the bytes of a batch of this size at their destination.
Stores storesFor(uint64_t batchBytes);

// Fetches the coming pieces while it copies the current one. Later stores are ordered after its own. False if
// some of the memory is unmapped or read-only.
[[nodiscard]] bool copyPieces(std::span<const Piece> pieces, Stores stores);

}  // namespace sluice
