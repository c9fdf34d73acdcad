#pragma once

#include <memory>
#include <vector>

#include "base/sync.h"

namespace sluice::tcp {

// Things that a stream needs only in the middle of a frame. Idle peers then hold none, and the one that is
// handed out is the one most likely to be in the cache.
template <class T>
class Pool {
 public:
  std::unique_ptr<T> take() {
    std::unique_lock lock(mutex_);
    if (spare_.empty()) {
      lock.unlock();
      return std::make_unique_for_overwrite<T>();
    }
    auto item = std::move(spare_.back());
    spare_.pop_back();
    return item;
  }

  void giveBack(std::unique_ptr<T> item) {
    const std::lock_guard lock(mutex_);
    spare_.push_back(std::move(item));
    used_ = true;
  }

  // Call now and then. Frees half of the spare ones if none was used since.
  void trim() {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(used_, false)) {
      spare_.resize(spare_.size() / 2);
    } else if (spare_.size() > kAlwaysKept) {
      spare_.pop_back();
    }
  }

 private:
  static constexpr size_t kAlwaysKept = 8;  // while there is traffic

  Mutex mutex_;
  std::vector<std::unique_ptr<T>> spare_;
  bool used_ = false;
};

}  // namespace sluice::tcp
