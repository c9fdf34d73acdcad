#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "base/clock.h"

namespace nixlbench {

// Times, in microseconds. Past a million, a random million of them stand for all.
class Samples {
 public:
  void reserve(uint64_t count) { kept_.reserve(std::min(count, kMostKept)); }

  void add(sluice::Duration time) {
    const double microseconds = std::chrono::duration<double, std::micro>(time).count();
    sum_ += microseconds;
    if (++count_ <= kMostKept) {
      kept_.push_back(static_cast<float>(microseconds));
    } else if (const uint64_t place = random_() % count_; place < kMostKept) {
      kept_[place] = static_cast<float>(microseconds);
    }
  }

  // Of another thread, which has taken as many.
  void pool(const Samples& other) {
    kept_.insert(kept_.end(), other.kept_.begin(), other.kept_.end());
    sum_ += other.sum_;
    count_ += other.count_;
  }

  uint64_t count() const { return count_; }
  double mean() const { return sum_ / static_cast<double>(count_); }
  double quantile(double share) {
    const auto place = kept_.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(kept_.size()));
    std::nth_element(kept_.begin(), place, kept_.end());
    return *place;
  }

 private:
  static constexpr uint64_t kMostKept = 1 << 20;

  std::vector<float> kept_;
  double sum_ = 0;
  uint64_t count_ = 0;
  std::minstd_rand random_;
};

}  // namespace nixlbench
