// One end of a one-way ring of large slots: one process packs blocks while the other unpacks. Turns are taken
// in order under the link's lock; many threads may then fill or empty their slots at once.
#pragma once

#include <atomic>
#include <optional>

#include "transport/shm/layout.h"

namespace sluice::shm {

class SlotRing {
 public:
  SlotRing(RingState& state, std::byte* slots) : state_(state), slots_(slots) {}

  uint64_t takeTurn() {
    const uint64_t turn = next();
    next_.store(turn + 1, std::memory_order_relaxed);
    return turn;
  }
  uint64_t next() const { return next_.load(std::memory_order_relaxed); }
  std::byte* slot(uint64_t turn) const { return slots_ + turn % kSlotCount * kSlotBytes; }

  // The packing end. hasRoom() needs no lock.
  bool hasRoom() const { return isFree(next()); }
  bool allFree() const {
    for (uint64_t ahead = 0; ahead < kSlotCount; ++ahead) {
      if (!isFree(next() + ahead)) return false;
    }
    return true;
  }
  void markFilled(uint64_t turn, const SlotLabel& label) {
    auto& filled = state_.filled[turn % kSlotCount];
    filled.label = label;
    filled.turn.store(turn + 1, std::memory_order_release);
  }

  // The unpacking end. ready() needs no lock.
  bool ready() const {
    const uint64_t turn = next();
    return state_.filled[turn % kSlotCount].turn.load() == turn + 1;
  }
  SlotLabel nextLabel() const { return state_.filled[next() % kSlotCount].label; }
  void markEmptied(uint64_t turn) {
    state_.emptied[turn % kSlotCount].store(turn + 1, std::memory_order_release);
  }

 private:
  bool isFree(uint64_t turn) const {
    return turn < kSlotCount || state_.emptied[turn % kSlotCount].load() == turn - kSlotCount + 1;
  }

  RingState& state_;
  std::byte* slots_;
  std::atomic<uint64_t> next_{0};
};

}  // namespace sluice::shm
