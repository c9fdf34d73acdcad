#include "memory/copy.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/limits.h"
#include "memory/pages.h"

namespace sluice {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kLookahead = 8 * kKiB;    // of prefetches in flight
constexpr size_t kFetchedHead = kKiB;      // of each piece; the rest is fetched as it is copied
constexpr size_t kShortestStreamed = 512;  // shorter pieces are mostly partial lines

[[gnu::always_inline]] inline void prefetch(const std::byte* start, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kLine) __builtin_prefetch(start + offset);
  __builtin_prefetch(start + bytes - 1);
}

// Calls copy(piece) while it fetches the start of the coming pieces, which the hardware cannot guess.
template <Stores kStores, class Copy>
[[gnu::always_inline]] inline void withPrefetch(std::span<const Piece> pieces, Copy copy) {
  const auto weight = [](const Piece& piece) { return std::clamp(piece.len, 2 * kLine, kFetchedHead); };
  auto ahead = pieces.begin();
  size_t lead = 0;
  for (const Piece& piece : pieces) {
    for (; ahead != pieces.end() && lead <= kLookahead; lead += weight(*ahead++)) {
      prefetch(ahead->from, std::min(ahead->len, kFetchedHead));
      // Lines that are written the ordinary way are read first.
      if (kStores == Stores::Streaming && ahead->len < kShortestStreamed) {
        prefetch(ahead->to, ahead->len);
      } else {
        if (addressOf(ahead->to) % kLine != 0) __builtin_prefetch(ahead->to, 1);
        if (addressOf(ahead->to + ahead->len) % kLine != 0) __builtin_prefetch(ahead->to + ahead->len - 1, 1);
      }
    }
    lead -= weight(piece);
    copy(piece);
  }
}

// Whole destination lines go through `streamLine`; the ends of a piece through memcpy.
template <class StreamLine>
[[gnu::always_inline]] inline void streamPieces(std::span<const Piece> pieces, StreamLine streamLine) {
  withPrefetch<Stores::Streaming>(pieces, [&](Piece piece) {
    auto [to, from, len] = piece;
    if (const size_t head = len < kShortestStreamed ? len : -addressOf(to) % kLine; head != 0) {
      std::memcpy(to, from, head);
      to += head, from += head, len -= head;
    }
    for (; len >= kLine; to += kLine, from += kLine, len -= kLine) {
      if (len > kFetchedHead) __builtin_prefetch(from + kFetchedHead);
      streamLine(to, from);
    }
    if (len != 0) std::memcpy(to, from, len);
  });
}

#if defined(__x86_64__)

struct StreamLine512 {
  [[gnu::target("avx512f")]] void operator()(std::byte* to, const std::byte* from) const {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
  }
};

[[gnu::target("avx512f"), gnu::flatten]] void streamWide(std::span<const Piece> pieces) {
  streamPieces(pieces, StreamLine512{});
}

void streamNarrow(std::span<const Piece> pieces) {
  streamPieces(pieces, [](std::byte* to, const std::byte* from) {
    for (size_t part = 0; part < kLine / sizeof(__m128i); ++part) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + part,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + part));
    }
  });
}

void stream(std::span<const Piece> pieces) {
  static const bool wide = __builtin_cpu_supports("avx512f");
  wide ? streamWide(pieces) : streamNarrow(pieces);
  _mm_sfence();
}

#elif defined(__aarch64__)

void stream(std::span<const Piece> pieces) {
  streamPieces(pieces, [](std::byte* to, const std::byte* from) {
    asm volatile(
        "ldp q0, q1, [%1]\n"
        "ldp q2, q3, [%1, #32]\n"
        "stnp q0, q1, [%0]\n"
        "stnp q2, q3, [%0, #32]" ::"r"(to),
        "r"(from)
        : "v0", "v1", "v2", "v3", "memory");
  });
  asm volatile("dmb ishst" ::: "memory");
}

#else
#error "Sluice runs on x86-64 and aarch64"
#endif

}  // namespace

Stores storesFor(uint64_t batchBytes) {
  return batchBytes >= kMiB ? Stores::Streaming : Stores::Cached;
}

void copyPieces(std::span<const Piece> pieces, Stores stores) {
  if (stores == Stores::Streaming) return stream(pieces);
  // memcpy fills whole lines without fetching them, which vector stores into a peer's cache cannot.
  withPrefetch<Stores::Cached>(pieces,
                               [](const Piece& piece) { std::memcpy(piece.to, piece.from, piece.len); });
}

}  // namespace sluice
