#pragma once

#include <memory>
#include <vector>

#include "base/sync.h"
#include "engine/request.h"

namespace sluice {

// Ends the requests whose peer has stopped making progress.
class Watchdog {
 public:
  Watchdog(Seconds limit, telemetry::Recorder* recorder) : limit_(limit), recorder_(recorder) {}

  // Call after each post. Reposting between ticks costs one load.
  void watch(const std::shared_ptr<Request>& request) {
    if (!request->startWatch()) return;
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(request);
  }

  // On the progress thread.
  void tick(Duration elapsed) {
    std::unique_lock lock(mutex_);
    const auto arrivals = std::exchange(arrivals_, {});
    lock.unlock();
    watched_.insert(watched_.end(), arrivals.begin(), arrivals.end());
    std::erase_if(watched_, [&](const std::weak_ptr<Request>& weak) {
      const auto request = weak.lock();
      return !request || !request->watchForStall(elapsed, limit_, recorder_);
    });
  }

 private:
  const Seconds limit_;
  telemetry::Recorder* const recorder_;
  Mutex mutex_;
  std::vector<std::weak_ptr<Request>> arrivals_;
  std::vector<std::weak_ptr<Request>> watched_;
};

}  // namespace sluice
