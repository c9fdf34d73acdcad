// Which blocks a point's requests move, and what those hold when they are checked.
#pragma once

#include <span>

#include "config.h"

namespace nixlbench {

// The same in every lane, and in every process that has the seed.
class Layout {
 public:
  Layout(const Config& config, const Point& point, uint64_t seed);

  // Requests that have no block in common. Later ones start over.
  uint64_t slots() const { return near_.size() / point.batch; }
  uint64_t farBlocks() const { return far_.size(); }
  // The numbers of a slot's blocks in the initiator's lane, and of their counterparts.
  std::span<const int> near(uint64_t slot) const {
    return std::span(near_).subspan(slot * point.batch, point.batch);
  }
  std::span<const int> far(uint64_t slot) const {
    return std::span(far_).subspan(slot * point.batch, point.batch);
  }

  // The timed requests go on from where the warm-up ended, so that their blocks are cold.
  uint64_t slotOf(uint64_t request, bool timed) const {
    return (request + (timed && roams_ ? point.warmups : 0)) % slots();
  }
  // Calls visit(near block, far block) once for each pair that the timed requests move.
  template <class Visit>
  void forEachTimedPair(Visit visit) const {
    for (uint64_t request = 0; request < std::min(point.iterations, slots()); ++request) {
      const uint64_t slot = slotOf(request, true);
      for (uint64_t i = 0; i < point.batch; ++i) visit(near(slot)[i], far(slot)[i]);
    }
  }

  const Point point;
  uint64_t nearBlocks;

 private:
  const bool roams_;
  std::vector<int> near_;
  std::vector<int> far_;
};

uint64_t mix(uint64_t first, uint64_t second);

// Bytes that depend on the key and on their position.
void fill(std::span<std::byte> bytes, uint64_t key);
bool holds(std::span<const std::byte> bytes, uint64_t key);

}  // namespace nixlbench
