#pragma once

#include <linux/futex.h>
#include <pthread.h>

namespace sluice::shm {

// Shows in shared memory that a thread has ended. The kernel marks a robust mutex as soon as its owner dies,
// but closes a process's sockets only after freeing its memory, which takes seconds for a large cache.
class Lifeline {
 public:
  // From the thread that lives as long as the agent. The memory must stay mapped until that thread ends.
  void hold() {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex_, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(&mutex_);
  }

  // Reads the futex word itself, since peers may not write here and so cannot try the lock.
  bool cut() const { return __atomic_load_n(&mutex_.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_OWNER_DIED; }

 private:
  pthread_mutex_t mutex_;
};

}  // namespace sluice::shm
