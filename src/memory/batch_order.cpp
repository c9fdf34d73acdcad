// Sorting a batch by its remote side, and finding the way back to the descriptors as they were listed.

#include <array>
#include <numeric>

#include "memory/batch.h"

namespace sluice {
namespace {

// Stable, and linear: a comparison sort would cost a tenth of a cached read of small blocks.
template <class Key>
void sortBy(std::vector<uint32_t>& order, Key key) {
  constexpr int kDigitBits = 9;
  constexpr uint64_t kDigitMask = (1 << kDigitBits) - 1;
  uint64_t varying = 0;
  for (const uint32_t each : order) varying |= key(each) ^ key(order[0]);
  std::vector<uint32_t> sorted(order.size());
  while (varying != 0) {
    const int shift = std::countr_zero(varying);
    varying &= ~(kDigitMask << shift);
    std::array<uint32_t, kDigitMask + 1> starts{};
    for (const uint32_t each : order) ++starts[key(each) >> shift & kDigitMask];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const uint32_t each : order) sorted[starts[key(each) >> shift & kDigitMask]++] = each;
    order.swap(sorted);
  }
}

}  // namespace

void Batch::sortByRemote(bool countMerged) {
  bool sorted = true;
  for (size_t i = 1, group = 0; i < segments_.size(); ++i) {
    const Segment& before = segments_[i - 1];
    const uint64_t deviceBefore = groups_[group].remote.device;
    if (i == groups_[group].end) {
      ++group;
    } else if (countMerged && before.touches(segments_[i])) {
      ++mergeable_;
    }
    sorted &= std::pair(deviceBefore, before.remote) <=
              std::pair(groups_[group].remote.device, segments_[i].remote);
  }
  if (sorted) return;

  const std::vector<Segment> listed = std::exchange(segments_, {});
  const std::vector<Group> groups = std::exchange(groups_, {});
  std::vector<uint32_t> groupOf;
  for (uint32_t group = 0; group < groups.size(); ++group) groupOf.resize(groups[group].end, group);
  listedAs_.resize(listed.size());
  std::iota(listedAs_.begin(), listedAs_.end(), 0);
  sortBy(listedAs_, [&](uint32_t i) { return listed[i].remote; });
  if (groups.size() > 1) sortBy(listedAs_, [&](uint32_t i) { return groups[groupOf[i]].remote.device; });

  reserve(listed.size());
  bytes_ = 0;
  for (const uint32_t i : listedAs_) {
    const Group& group = groups[groupOf[i]];
    if (groups_.empty() || groups_.back().local != group.local || groups_.back().remote != group.remote)
      beginGroup(group.local, group.remote);
    append(listed[i]);
  }
}

size_t Batch::positionOf(size_t segment) const {
  const size_t filled = listedAs_.empty() ? segment : listedAs_[segment];
  return filled + (std::upper_bound(emptyAfter_.begin(), emptyAfter_.end(), filled) - emptyAfter_.begin());
}

}  // namespace sluice
