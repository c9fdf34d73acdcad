#include "engine/posting.h"

#include "transport/outcomes.h"

namespace sluice {

void Posting::finish(const Outcome& outcome) {
  Phase phase = Phase::Moving;
  if (!outcome.ok() || !notification_) {
    phase = phase_;
  } else if (phase_.compare_exchange_strong(phase, Phase::Notifying)) {
    try {
      const auto channel = peer_->channelIfAny();
      if (!channel || channel->lost()) peerGone(peer_->name()).raise();
      channel->notify(*notification_, shared_from_this());
    } catch (const std::exception& failure) {
      end(Outcome::of(failure));
    }
    return;
  }
  // The caller may have reused the memory since it cancelled, so the bytes that moved mean nothing.
  end(phase == Phase::Canceling ? canceled() : outcome);
}

void Posting::cancel() {
  Phase phase = Phase::Moving;
  if (!phase_.compare_exchange_strong(phase, Phase::Canceling) && phase >= Phase::Ending) return;
  if (const auto channel = peer_->channelIfAny()) channel->cancel(*this);
}

void Posting::abandon(const Outcome& why) {
  // Claimed first, so that the transport's own word of the cancellation does not become the outcome.
  if (!claimEnd()) return;
  if (const auto channel = peer_->channelIfAny()) channel->cancel(*this);
  publish(why);
}

void Posting::end(const Outcome& outcome) {
  if (claimEnd()) publish(outcome);
}

bool Posting::claimEnd() {
  for (Phase phase = phase_; phase < Phase::Ending;) {
    if (phase_.compare_exchange_weak(phase, Phase::Ending)) return true;
  }
  return false;
}

void Posting::publish(const Outcome& outcome) {
  if (!outcome.ok()) outcome_ = outcome;
  if (timed_) endedAt_ = Clock::now();
  phase_ = Phase::Ended;
  events_.signal();
}

}  // namespace sluice
