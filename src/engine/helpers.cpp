#include "engine/helpers.h"

#include "base/sync.h"
#include "base/thread.h"

namespace sluice {

void Helpers::start(const std::function<bool()>& work) {
  while (threads_.size() + 1 < size_)
    threads_.push_back(startThread("sluice-copy", [this, work] { run(work); }));
}

void Helpers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  called_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void Helpers::summon(unsigned helpers) {
  helpers = std::min(helpers, size_ - 1);
  if (awake_.load(std::memory_order_relaxed) >= helpers) return;
  unsigned called = 0;
  {
    const std::lock_guard lock(mutex_);
    for (; awake_ < helpers; ++awake_) ++called;
    calls_ += called;
  }
  for (; called > 0; --called) called_.notify_one();
}

void Helpers::run(const std::function<bool()>& work) {
  constexpr Duration kLinger = 20us;  // bridges the wait for a ring slot
  for (std::unique_lock lock(mutex_);; --awake_) {
    called_.wait(lock, [&] { return calls_ > 0 || stopping_; });
    if (stopping_) return;
    --calls_;
    lock.unlock();
    for (Instant lastWork = Clock::now(); !stopping_;) {
      if (work()) {
        lastWork = Clock::now();
        continue;
      }
      const Duration idle = Clock::now() - lastWork;
      if (idle > kLinger) break;
      backOff(idle);
    }
    lock.lock();
  }
}

}  // namespace sluice
