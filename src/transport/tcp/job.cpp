#include "transport/tcp/job.h"

#include <algorithm>

namespace sluice::tcp {

namespace {

void requireInside(bool inside) {
  if (!inside) fail(NIXL_ERR_MISMATCH, "a frame names bytes outside its request");
}

}  // namespace

Cursor Job::cursorAt(const DataHead& head) const {
  const auto segments = batch->segments();
  requireInside(head.segment < segments.size() && head.offset < segments[head.segment].len &&
                head.passed < batch->bytes());
  const auto groups = batch->groups();
  const auto group = std::partition_point(groups.begin(), groups.end(),
                                          [&](const Group& each) { return each.end <= head.segment; });
  return {static_cast<size_t>(group - groups.begin()), head.segment, head.offset, head.passed};
}

void Job::noteLandedUpTo(uint64_t passed) {
  requireInside(passed <= batch->bytes());
  while (landed.passed < passed) batch->take(landed, passed - landed.passed);
}

void Job::noteLanded(const Cursor& from, const Cursor& to) {
  if (from.passed != landed.passed) {
    ahead_[from.passed] = to;
    return;
  }
  landed = to;
  while (const auto next = ahead_.extract(landed.passed)) landed = next.mapped();
}

void Job::rewind() {
  cursor = landed;
  ahead_.clear();
}

}  // namespace sluice::tcp
