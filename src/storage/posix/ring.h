#pragma once

#include <liburing.h>

#include <thread>
#include <vector>

#include "base/event_fd.h"
#include "storage/posix/pool.h"

namespace sluice::storage::posix {

// A thread that keeps a disk's queue full with direct I/O, through io_uring. Whatever does not succeed whole
// it leaves to the pool, which knows how to go on or what to report.
class Ring {
 public:
  // Throws where the kernel does not allow io_uring.
  Ring(Pool& pool, Duration spin);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { stop(); }

  void push(std::shared_ptr<Work> work);
  void prune() { backlog_.prune(); }
  void stop();

 private:
  struct Slot {
    Claim claim;
    std::optional<Job::Access> access;
    std::vector<iovec> vectors;
  };

  void run();
  Duration patience() const;
  bool hasRoom() const;
  bool submit();
  void prepare(Claim claim);
  bool reap();
  void sleep();

  Pool& pool_;
  const Duration spin_;
  io_uring memory_{};
  std::unique_ptr<io_uring, void (*)(io_uring*)> ring_{nullptr, io_uring_queue_exit};
  Backlog backlog_;
  EventFd wake_;
  std::atomic<bool> asleep_{false};
  std::atomic<bool> stopping_{false};

  // The thread's alone.
  std::vector<Slot> slots_;
  std::vector<Slot*> free_;
  uint64_t bytesInFlight_ = 0;
  std::thread thread_;
};

}  // namespace sluice::storage::posix
