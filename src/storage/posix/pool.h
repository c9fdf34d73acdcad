#pragma once

#include <sched.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "storage/posix/backlog.h"

namespace sluice::storage::posix {

// Threads for calls that may block. They start as they are needed.
class Pool {
 public:
  // With `sync`, a file is synced after a job's last write to it.
  Pool(unsigned mostThreads, Duration spin, bool sync);
  ~Pool() { stop(); }

  void push(std::shared_ptr<Work> work);
  // From another kind of thread, which could not move these bytes.
  void takeOver(const Work& work, const Slice& slice);
  void prune() { backlog_.prune(); }
  void stop();

 private:
  void recruit();
  void run();
  void perform(Claim claim);
  void awaitWork();

  const unsigned mostThreads_;
  const Duration spin_;
  const bool sync_;
  cpu_set_t cpus_{};  // the agent's, whatever a caller pins itself to later
  Backlog backlog_;

  std::mutex mutex_;
  std::condition_variable called_;
  std::vector<std::thread> threads_;
  unsigned asleep_ = 0;
  std::atomic<bool> spinning_{false};
  std::atomic<bool> stopping_{false};
};

}  // namespace sluice::storage::posix
