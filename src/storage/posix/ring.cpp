#include "storage/posix/ring.h"

#include <poll.h>

#include "base/log.h"
#include "base/thread.h"
#include "storage/posix/calls.h"

namespace sluice::storage::posix {
namespace {

constexpr unsigned kDepth = 512;
constexpr unsigned kSubmittedAtOnce = 16;
constexpr uint64_t kRunBytes = 512 * kKiB;
constexpr uint64_t kMostBytesInFlight = 32 * kMiB;  // which a release waits for

}  // namespace

Ring::Ring(Pool& pool, Duration spin) : pool_(pool), spin_(spin), slots_(kDepth) {
  int result = io_uring_queue_init(kDepth, &memory_, 0);
  if (result == 0) {
    ring_.reset(&memory_);
    // A seccomp filter may allow one of its calls and not the other.
    result = io_uring_enter(memory_.ring_fd, 0, 0, 0, nullptr);
  }
  if (result < 0) fail(NIXL_ERR_NOT_SUPPORTED, "the kernel refuses io_uring ({})", errnoText(-result));
  for (Slot& slot : slots_) free_.push_back(&slot);
  thread_ = startThread("sluice-ring", [this] { run(); });
}

void Ring::push(std::shared_ptr<Work> work) {
  backlog_.push(std::move(work));
  if (asleep_.exchange(false)) wake_.signal();
}

void Ring::stop() {
  backlog_.close();
  stopping_ = true;
  wake_.signal();
  if (thread_.joinable()) thread_.join();
}

void Ring::run() {
  for (Instant lastWork = Clock::now(); !stopping_ || free_.size() < kDepth;) {
    try {
      const bool submitted = submit();
      const bool reaped = reap();
      const Instant now = Clock::now();
      if (submitted || reaped) {
        lastWork = now;
      } else if (now - lastWork < patience()) {
        backOff(now - lastWork);
      } else {
        sleep();
      }
    } catch (const std::exception& failure) {
      log(Level::Error, "the io_uring thread carries on after: {}", failure.what());
    }
  }
}

// Waking would add a good part to a fast disk's answer, unless the queue is deep enough to hide it.
Duration Ring::patience() const {
  constexpr size_t kShallow = 4;
  constexpr Duration kFastDisk = 200us;
  const size_t inFlight = kDepth - free_.size();
  return inFlight == 0 || inFlight > kShallow ? spin_ : std::max(spin_, kFastDisk);
}

bool Ring::hasRoom() const {
  return !free_.empty() && bytesInFlight_ < kMostBytesInFlight;
}

bool Ring::submit() {
  const uint64_t before = bytesInFlight_;
  while (hasRoom() && io_uring_sq_ready(ring_.get()) < kSubmittedAtOnce &&
         bytesInFlight_ - before < kRunBytes) {
    auto claim = backlog_.claim([](Work& work) { return takeRun(work.rest, kRunBytes); });
    if (!claim) break;
    prepare(std::move(*claim));
  }
  return io_uring_sq_ready(ring_.get()) > 0 && io_uring_submit(ring_.get()) > 0;
}

void Ring::prepare(Claim claim) {
  Slot& slot = *free_.back();
  Job& job = *claim.work->job;
  slot.vectors.resize(claim.slice.segments().size());
  const size_t count = describeMemory(claim.slice, slot.vectors.data());
  if (!slot.access.emplace(job)) return slot.access.reset();

  io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
  const auto prepareCall = job.op == NIXL_READ ? io_uring_prep_readv : io_uring_prep_writev;
  prepareCall(entry, claim.work->file.fd(), slot.vectors.data(), count, claim.slice.offset());
  io_uring_sqe_set_data(entry, &slot);
  bytesInFlight_ += claim.slice.bytes();
  slot.claim = std::move(claim);
  free_.pop_back();
}

bool Ring::reap() {
  bool reaped = false;
  for (io_uring_cqe* result = nullptr; io_uring_peek_cqe(ring_.get(), &result) == 0; reaped = true) {
    Slot& slot = *static_cast<Slot*>(io_uring_cqe_get_data(result));
    const auto [work, run] = std::move(slot.claim);
    const bool whole = result->res == static_cast<int64_t>(run.bytes());
    io_uring_cqe_seen(ring_.get(), result);
    slot.access.reset();
    free_.push_back(&slot);
    bytesInFlight_ -= run.bytes();
    if (whole) {
      work->job->moved(run.bytes());
    } else {
      pool_.takeOver(*work, run);
      pool_.takeOver(*work, backlog_.withdraw(*work));
    }
  }
  return reaped;
}

void Ring::sleep() {
  asleep_ = true;
  const bool refused = io_uring_sq_ready(ring_.get()) > 0;  // for lack of memory, so try again
  std::array<pollfd, 2> watched{{{memory_.ring_fd, POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
  if (refused || !hasRoom() || !backlog_.hasWork()) poll(watched.data(), watched.size(), refused ? 1 : -1);
  asleep_ = false;
  if (watched[1].revents != 0) wake_.reset();
}

}  // namespace sluice::storage::posix
