#pragma once

#include <chrono>

namespace sluice {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;
using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

// The moment `timeout` from now. One too long to represent means never.
inline Instant deadlineAfter(Seconds timeout) {
  constexpr Seconds kCentury = 24h * 365 * 100;
  if (timeout >= kCentury) return Instant::max();
  return Clock::now() + (timeout > 0s ? std::chrono::ceil<Duration>(timeout) : 0ns);
}

}  // namespace sluice
