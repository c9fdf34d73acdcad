#include "memory/copy.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/limits.h"
#include "memory/fault_guard.h"
#include "memory/pages.h"

namespace sluice {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kLookahead = 8 * kKiB;         // of prefetches in flight
constexpr size_t kFetchedHead = kKiB;           // of each piece; the rest is fetched as it is copied
constexpr size_t kShortestBulk = 2 * kKiB + 1;  // from here memcpy fills lines without fetching them
constexpr size_t kShortestStreamed = 512;       // shorter pieces are mostly partial lines

template <bool kToWrite>
[[gnu::always_inline]] inline void prefetch(const std::byte* start, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kLine) __builtin_prefetch(start + offset, kToWrite);
  __builtin_prefetch(start + bytes - 1, kToWrite);
}

// Calls copy(piece) while it fetches the start of the coming pieces, which the hardware cannot guess.
template <Stores kStores, class Copy>
[[gnu::always_inline]] inline void withPrefetch(std::span<const Piece> pieces, Copy copy) {
  const auto weight = [](const Piece& piece) { return std::clamp(piece.len, 2 * kLine, kFetchedHead); };
  auto ahead = pieces.begin();
  size_t lead = 0;
  for (const Piece& piece : pieces) {
    for (; ahead != pieces.end() && lead <= kLookahead; lead += weight(*ahead++)) {
      prefetch<false>(ahead->from, std::min(ahead->len, kFetchedHead));
      // Lines that are written the ordinary way are read first.
      if (ahead->len < (kStores == Stores::Streaming ? kShortestStreamed : kShortestBulk)) {
        prefetch<true>(ahead->to, ahead->len);
      } else {
        if (addressOf(ahead->to) % kLine != 0) __builtin_prefetch(ahead->to, 1);
        if (addressOf(ahead->to + ahead->len) % kLine != 0) __builtin_prefetch(ahead->to + ahead->len - 1, 1);
      }
    }
    lead -= weight(piece);
    copy(piece);
  }
}

// The kernels copy whole lines to an aligned destination, past the caches.
using StreamKernel = void (*)(std::byte* to, const std::byte* from, size_t bytes);

[[gnu::always_inline]] inline void prefetchWithin(const std::byte* from, size_t bytesLeft) {
  if (bytesLeft > kFetchedHead) __builtin_prefetch(from + kFetchedHead);
}

#if defined(__x86_64__)

[[gnu::target("avx512f")]] void streamAvx512(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) {
    prefetchWithin(from + at, bytes - at);
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
  }
}

void streamSse2(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) {
    prefetchWithin(from + at, bytes - at);
    for (size_t part = at; part < at + kLine; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
    }
  }
}

StreamKernel bestKernel() {
  return __builtin_cpu_supports("avx512f") ? streamAvx512 : streamSse2;
}
void orderStreamedStores() {
  _mm_sfence();
}

#elif defined(__aarch64__)

void streamNeon(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) {
    prefetchWithin(from + at, bytes - at);
    asm volatile("ldp q0, q1, [%1]\n ldp q2, q3, [%1, #32]\n stnp q0, q1, [%0]\n stnp q2, q3, [%0, #32]"
                 :
                 : "r"(to + at), "r"(from + at)
                 : "v0", "v1", "v2", "v3", "memory");
  }
}

StreamKernel bestKernel() {
  return streamNeon;
}
void orderStreamedStores() {
  asm volatile("dmb ish" ::: "memory");
}

#else
#error "Sluice runs on x86-64 and aarch64"
#endif

void stream(std::span<const Piece> pieces) {
  const StreamKernel kernel = bestKernel();
  withPrefetch<Stores::Streaming>(pieces, [&](const Piece& piece) {
    const size_t head = piece.len < kShortestStreamed ? piece.len : -addressOf(piece.to) % kLine;
    const size_t tail = (piece.len - head) % kLine;
    if (head != 0) std::memcpy(piece.to, piece.from, head);
    if (head != piece.len) kernel(piece.to + head, piece.from + head, piece.len - head - tail);
    if (tail != 0) std::memcpy(piece.to + piece.len - tail, piece.from + piece.len - tail, tail);
  });
}

void copyCached(std::span<const Piece> pieces) {
  const auto copy = [](const Piece& piece) { std::memcpy(piece.to, piece.from, piece.len); };
  pieces.size() == 1 ? copy(pieces[0]) : withPrefetch<Stores::Cached>(pieces, copy);
}

}  // namespace

Stores storesFor(uint64_t batchBytes) {
  return batchBytes >= kMiB ? Stores::Streaming : Stores::Cached;
}

bool copyPieces(std::span<const Piece> pieces, Stores stores) {
  const bool copied = survives([&] { stores == Stores::Streaming ? stream(pieces) : copyCached(pieces); });
  if (stores == Stores::Streaming) orderStreamedStores();
  return copied;
}

}  // namespace sluice
