#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/log.h"

namespace sluice {

// When to try a server again, and one message for each outage.
class Retry {
 public:
  // A failure that is over within `quietFor` goes unmentioned.
  Retry(std::string server, Duration quietFor, Duration longestPause)
      : server_(std::move(server)), quietFor_(quietFor), longestPause_(longestPause) {}

  void failed(std::string_view cause, bool mention = true) {
    const Instant now = Clock::now();
    if (failures_++ == 0) since_ = now;
    pause_ = std::clamp<Duration>(2 * pause_, 5ms, longestPause_);
    due_ = now + pause_;
    if (mention && now - since_ >= quietFor_ && !std::exchange(said_, true))
      log(Level::Warn, "cannot use {}, and will keep trying: {}", server_, cause);
  }

  void waitAtLeast(Duration pause) { due_ = std::max(due_, Clock::now() + pause); }

  void succeeded() {
    if (std::exchange(said_, false)) log(Level::Info, "{} works again", server_);
    failures_ = 0;
    pause_ = {};
    due_ = {};
  }

  unsigned failures() const { return failures_; }  // in a row
  Instant due() const { return due_; }

 private:
  std::string server_;
  Duration quietFor_;
  Duration longestPause_;
  unsigned failures_ = 0;
  bool said_ = false;
  Duration pause_{};
  Instant since_;
  Instant due_;
};

}  // namespace sluice
