// The agent around a link whose peer is a fuzzer: its memory, its requests, and the promises that it checks.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/fd.h"
#include "fuzz/harness.h"
#include "transport/transport.h"

namespace sluice::fuzz {

// Two regions lie end to end between guard bytes, at an address that inputs can name.
inline constexpr uint64_t kRegionAddress = 0x7000'0000;  // free under every sanitizer
inline constexpr uint64_t kRegionBytes = 256 * 1024;
inline constexpr uint64_t kSecondRegionBytes = 4096;

// Unix sockets of this type, connected to each other.
std::array<Fd, 2> socketPair(int type);

class Rig final : Crew {
 public:
  explicit Rig(PathSet paths);
  // The link must be closed by now.
  ~Rig();

  // Lets the input take turns as the peer and as the application, which has no channel at a target.
  // `peer` has actAsPeer(action, input), tick() and progress().
  template <class Peer>
  void play(Input& input, Peer& peer, Channel* channel) {
    for (int step = 0; step < kMostSteps && !input.empty(); ++step) {
      const uint8_t code = input.byte();
      const unsigned action = code % kActions;
      if (action >= kPeerActions) {
        action == kTick ? peer.tick() : actAsApplication(action, input, channel);
      } else {
        peer.actAsPeer(action, input);
      }
      // The rest of the code says how far the link gets before the next step.
      for (unsigned turns = code / kActions; turns > 0 && peer.progress();) --turns;
      checkHeap();
    }
  }

  Host& host() { return host_; }

 private:
  static constexpr int kMostSteps = 64;
  enum : unsigned {
    kPeerActions = 10,
    kTick = kPeerActions,
    kStart,
    kNotify,
    kCancel,
    kAsk,
    kRemove,
    kActions
  };
  class Counted;

  unsigned size() const override { return 4; }
  void summon(unsigned /*helpers*/) override {}

  void actAsApplication(unsigned action, Input& input, Channel* channel);
  std::shared_ptr<Counted> newTransfer(uint8_t shape) const;
  void removeSecondRegion();
  void checkHeap() const;

  Reactor reactor_;
  Host host_;
  std::vector<std::shared_ptr<Counted>> transfers_;
  bool removed_ = false;
  size_t heapAtStart_;
};

}  // namespace sluice::fuzz
