#include "storage/posix/pool.h"

#include <fcntl.h>

#include "base/log.h"
#include "base/thread.h"
#include "storage/posix/calls.h"

namespace sluice::storage::posix {
namespace {

constexpr uint64_t kSharedRunBytes = kMiB;
constexpr uint64_t kLoneRunBytes = 4 * kMiB;

// File systems lock a file for each buffered write, so a second thread would only wait.
bool takesOneThread(const Work& work) {
  return work.job->op == NIXL_WRITE && !(work.flags & O_DIRECT);
}

Slice cut(Work& work) {
  return takesOneThread(work) ? std::exchange(work.rest, {}) : takeRun(work.rest, kSharedRunBytes);
}

}  // namespace

Pool::Pool(unsigned mostThreads, Duration spin, bool sync)
    : mostThreads_(mostThreads), spin_(spin), sync_(sync) {
  sched_getaffinity(0, sizeof cpus_, &cpus_);
}

void Pool::push(std::shared_ptr<Work> work) {
  backlog_.push(std::move(work));
  recruit();
}

void Pool::takeOver(const Work& work, const Slice& slice) {
  if (slice.empty()) return;
  auto part = std::make_shared<Work>(work.job, work.share);
  part->flags = work.flags;
  part->rest = slice;
  part->unsettled = slice.bytes();
  push(std::move(part));
}

void Pool::recruit() {
  if (spinning_) return;
  const std::lock_guard lock(mutex_);
  if (asleep_ > 0) return called_.notify_one();
  if (stopping_ || threads_.size() == mostThreads_) return;
  try {
    threads_.push_back(startThread("sluice-file", [this] { run(); }));
  } catch (const std::system_error& error) {
    if (!threads_.empty()) return;
    backlog_.clear();
    log(Level::Error, "cannot start a thread for files: {}", error.what());
  }
}

void Pool::stop() {
  backlog_.close();
  std::unique_lock lock(mutex_);
  stopping_ = true;
  auto threads = std::exchange(threads_, {});
  lock.unlock();
  called_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void Pool::run() {
  sched_setaffinity(0, sizeof cpus_, &cpus_);
  while (!stopping_) {
    try {
      auto claim = backlog_.claim(cut);
      if (claim && backlog_.hasWork()) recruit();
      claim ? perform(std::move(*claim)) : awaitWork();
    } catch (const std::exception& failure) {
      log(Level::Error, "a file thread carries on after: {}", failure.what());
    }
  }
}

void Pool::perform(Claim claim) {
  Work& work = *claim.work;
  uint64_t passed = 0;
  // A long write gives way to others between its turns.
  while (!claim.slice.empty() && !work.job->stopped() && (passed < kLoneRunBytes || !backlog_.hasWork())) {
    const Slice run = takeRun(claim.slice, kLoneRunBytes);
    moveRun(work, run);
    passed += run.bytes();
  }
  if (sync_ && work.job->op == NIXL_WRITE && (work.unsettled -= passed) == 0) syncFile(work);
  if (!claim.slice.empty() && takesOneThread(work)) backlog_.giveBack(std::move(claim));
}

void Pool::awaitWork() {
  if (!spinning_.exchange(true)) {
    const Instant began = Clock::now();
    for (Duration waited{}; waited < spin_ && !backlog_.hasWork() && !stopping_;
         waited = Clock::now() - began)
      backOff(waited);
    spinning_ = false;
  }
  std::unique_lock lock(mutex_);
  ++asleep_;
  called_.wait(lock, [&] { return backlog_.hasWork() || stopping_; });
  --asleep_;
}

}  // namespace sluice::storage::posix
