#pragma once

#include <condition_variable>
#include <mutex>

#include "storage/store.h"

namespace sluice {

// The engine's side of a store's job: it keeps the store away from memory that is no longer the request's,
// and works out how the request ended.
class StorageJob final : public storage::Job {
 public:
  StorageJob(const std::shared_ptr<Transfer>& transfer, const std::string& owner);

  bool stopped() const override { return stopped_; }
  Outcome copy(std::span<const Piece> pieces) override;
  void moved(uint64_t count) override { moved_ += count; }
  void failed(std::span<const Segment> segments, std::string_view cause) override;
  void leaveInDoubt(std::string_view cause) override;
  void takes(uint32_t code, bool longWork) override;

  // Returns once the store touches neither the job's memory nor its files.
  void stop(const Outcome& why);
  // Once the store has let go. Gives the transfer, which is still to be finished, and its outcome.
  std::pair<std::shared_ptr<Transfer>, Outcome> conclude();

  const std::shared_ptr<const Batch> batch;
  const uint64_t checkedAt;

 private:
  bool enter() override;
  void leave() override;
  Outcome outcomeOfFailures();

  const std::string& owner_;
  std::shared_ptr<Transfer> transfer_;
  std::atomic<uint64_t> moved_{0};
  std::atomic<bool> stopped_{false};

  std::mutex mutex_;
  std::condition_variable left_;
  unsigned accesses_ = 0;
  Outcome stoppedBy_;
  std::vector<bool> failed_;  // by segment; empty while none has
  std::string firstFailure_;
  std::string doubt_;
};

}  // namespace sluice
