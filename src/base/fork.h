// What keeps a forked child from disturbing its parent or hiding its death.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace sluice {

// Guards every process-wide table. It is held across fork, so a child finds them whole.
std::mutex& processMutex();

// Remembers the process that made an object.
class Birthplace {
 public:
  Birthplace();
  // True in a forked child, where the object's threads and descriptors are gone and its locks may be held.
  bool inherited() const { return generation_ != forks.load(std::memory_order_relaxed); }

  static inline std::atomic<uint32_t> forks{0};

 private:
  uint32_t generation_;
};

// Runs `prepare` in every forked child, under processMutex() and before its descriptors are closed.
void runInChild(void (*prepare)());

// All need processMutex().
void closeOnFork(int fd);
void forgetOnFork(int fd);
// For one that a library closes without telling: a child closes the number only if it is still that socket.
void closeLibrarySocketOnFork(int fd);

}  // namespace sluice
