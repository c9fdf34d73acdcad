#include "layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace nixlbench {
namespace {

constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;

// Not std::shuffle, which may differ between the hosts' libraries.
void shuffle(std::span<int> numbers, std::mt19937_64& random) {
  for (size_t left = numbers.size(); left > 1; --left) std::swap(numbers[left - 1], numbers[random() % left]);
}

uint64_t wordAt(uint64_t key, uint64_t offset) {
  const uint64_t word = key + offset * kOdd;
  return word ^ word >> 29;
}

}  // namespace

Layout::Layout(const Config& config, const Point& what, uint64_t seed)
    : point(what), nearBlocks(config.blocksOf(what)), roams_(config.roams()), far_(nearBlocks) {
  if (config.scattered) nearBlocks = std::min(config.laneBytes / point.block, kMaxDescriptors / config.links);
  near_.resize(nearBlocks);
  std::iota(near_.begin(), near_.end(), 0);
  std::iota(far_.begin(), far_.end(), 0);
  std::mt19937_64 random(seed);
  if (config.scattered) shuffle(near_, random);
  near_.resize(far_.size());
  // A slot's blocks must make up one object.
  const uint64_t span = roams_ ? far_.size() : point.batch;
  for (uint64_t first = 0; config.farOffsets != Offsets::InOrder && first < far_.size(); first += span)
    shuffle(std::span(far_).subspan(first, span), random);
}

uint64_t mix(uint64_t first, uint64_t second) {
  return wordAt(0, wordAt(0, first) + second) * kOdd;
}

void fill(std::span<std::byte> bytes, uint64_t key) {
  uint64_t at = 0;
  for (; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = wordAt(key, at);
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  const uint64_t last = wordAt(key, at);
  std::memcpy(bytes.data() + at, &last, bytes.size() - at);
}

bool holds(std::span<const std::byte> bytes, uint64_t key) {
  uint64_t at = 0;
  uint64_t differences = 0;
  for (uint64_t word = 0; at + sizeof word <= bytes.size(); at += sizeof word) {
    std::memcpy(&word, &bytes[at], sizeof word);
    differences |= word ^ wordAt(key, at);
  }
  const uint64_t last = wordAt(key, at);
  return differences == 0 && std::memcmp(bytes.data() + at, &last, bytes.size() - at) == 0;
}

}  // namespace nixlbench
