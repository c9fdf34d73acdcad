#include "base/sync.h"

#include <sched.h>

namespace sluice {

void backOff(Duration waited, Duration answerTime) {
  if (waited < answerTime) return relaxCpu();
  expectLongWork();
  sched_yield();
}

void Mutex::lockContended() {
  constexpr int kSpins = 100;
  for (int spin = 0; spin < kSpins; ++spin) {
    relaxCpu();
    if (state_.load(std::memory_order_relaxed) == kFree && tryLock()) return;
  }
  expectLongWork();
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kFree) state_.wait(kAwaited);
}

}  // namespace sluice
