#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "engine/driver.h"
#include "engine/events.h"
#include "engine/peers.h"
#include "transport/transport.h"

namespace sluice {

// Null for no notification; an empty one is still sent.
using Message = std::shared_ptr<const std::string>;

// One post of a request: its data, then its notification, then its status. The notification is sent from
// here, once the data is known to be in place and the request to stand.
class Posting final : public Transfer, public Awaited, public std::enable_shared_from_this<Posting> {
 public:
  Posting(nixl_xfer_op_t operation, std::shared_ptr<const Batch> what, uint64_t checked,
          std::shared_ptr<Peer> peer, Message notification, Events& events, bool timed)
      : Transfer(operation, std::move(what), checked),
        peer_(std::move(peer)),
        notification_(std::move(notification)),
        events_(events),
        timed_(timed) {}

  void finish(const Outcome& outcome) override;
  bool done() const override { return phase_ == Phase::Ended; }
  bool needsOtherCores() const override {
    const Awaits what = awaits.load(std::memory_order_relaxed);
    return what == Awaits::OurThreads || what == Awaits::PeerCopies;
  }

  // Stops it. It ends once no more of its bytes can land.
  void cancel();
  // Stops it and ends it now, without waiting for the peer to agree.
  void abandon(const Outcome& why);

  // Both only once done.
  const Outcome& outcome() const { return outcome_; }
  Instant endedAt() const { return endedAt_; }

  bool started = false;  // the channel took it; for the posting thread alone

 private:
  enum class Phase : uint8_t { Moving, Canceling, Notifying, Ending, Ended };

  void end(const Outcome& outcome);
  bool claimEnd();
  void publish(const Outcome& outcome);

  const std::shared_ptr<Peer> peer_;
  const Message notification_;
  Events& events_;
  const bool timed_;
  std::atomic<Phase> phase_{Phase::Moving};
  Outcome outcome_;
  Instant endedAt_;
};

}  // namespace sluice
