// Locks, and the hook through which a Python caller gives up the GIL only when a call turns out long.
#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "base/clock.h"

namespace sluice {

// While one is installed on a thread, the first sign of long work on that thread calls it, once.
class LongWorkHook {
 public:
  virtual void onLongWork() = 0;
  static inline thread_local LongWorkHook* installed = nullptr;

 protected:
  ~LongWorkHook() = default;
};

// Call before anything that may take more than a few microseconds.
inline void expectLongWork() {
  if (LongWorkHook* hook = std::exchange(LongWorkHook::installed, nullptr)) hook->onLongWork();
}

inline void relaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Within this a running thread of the same host answers.
inline constexpr Duration kLocalAnswerTime = 3us;

// One turn of a wait that has lasted `waited`. Past the time in which a running peer answers, it yields,
// because the peer may need this very core. Yielding sooner would keep the two on one core.
void backOff(Duration waited, Duration answerTime = kLocalAnswerTime);

// For short critical sections: inlined, and it spins a little before it sleeps.
class Mutex {
 public:
  void lock() {
    if (!tryLock()) lockContended();
  }
  void unlock() {
    if (state_.exchange(kFree, std::memory_order_release) == kAwaited) state_.notify_one();
  }

 private:
  enum : int { kFree, kHeld, kAwaited };

  bool tryLock() {
    int expected = kFree;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }
  void lockContended();

  std::atomic<int> state_{kFree};
};

// Prefers writers, which std::shared_mutex does not: a stream of copies must not starve deregistration. So a
// thread must not take the shared side twice.
class SharedMutex {
 public:
  SharedMutex() = default;
  SharedMutex(const SharedMutex&) = delete;
  SharedMutex& operator=(const SharedMutex&) = delete;
  ~SharedMutex() { pthread_rwlock_destroy(&lock_); }

  void lock() {
    if (pthread_rwlock_trywrlock(&lock_) == 0) return;
    expectLongWork();
    pthread_rwlock_wrlock(&lock_);
  }
  void lock_shared() {
    if (pthread_rwlock_tryrdlock(&lock_) == 0) return;
    expectLongWork();
    pthread_rwlock_rdlock(&lock_);
  }
  void unlock() { pthread_rwlock_unlock(&lock_); }
  void unlock_shared() { pthread_rwlock_unlock(&lock_); }

 private:
  pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

}  // namespace sluice
