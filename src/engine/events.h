#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "base/event_fd.h"

namespace sluice {

// Tells sleeping callers and event descriptors that a request ended or a notification arrived. It costs one
// load while nobody listens.
class Events {
 public:
  // Call after the change, which must be a sequentially consistent store.
  void signal() {
    if (listeners_ != 0) wakeListeners();
  }

  // Says whether `done` came true before the deadline.
  template <class Done>
  bool sleepUntil(Instant deadline, Done done) {
    ++listeners_;
    std::unique_lock lock(mutex_);
    const bool result = changed_.wait_until(lock, deadline, done);
    --listeners_;
    return result;
  }

  // The descriptor is signalled for as long as the caller holds it.
  std::shared_ptr<EventFd> subscribe() {
    auto fd = std::make_shared<EventFd>();
    const std::lock_guard lock(mutex_);
    subscribers_.push_back(fd);
    ++listeners_;
    return fd;
  }

 private:
  void wakeListeners() {
    {
      const std::lock_guard lock(mutex_);
      listeners_ -= std::erase_if(subscribers_, [](const auto& subscriber) { return subscriber.expired(); });
      for (const auto& subscriber : subscribers_) {
        if (const auto fd = subscriber.lock()) fd->signal();
      }
    }
    changed_.notify_all();
  }

  std::atomic<size_t> listeners_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::weak_ptr<EventFd>> subscribers_;
};

}  // namespace sluice
