// Keeps an agent's totals as things happen, so they are exact at any rate, and queues the ring's events.
#pragma once

#include <map>
#include <memory>

#include "base/sync.h"
#include "telemetry/config.h"
#include "telemetry/snapshot.h"

namespace sluice::telemetry {

// A peer holds its own, to spare each request a search. Only the recorder touches it.
using PeerAccount = std::shared_ptr<Traffic>;

struct Moved {
  nixl_xfer_op_t op;
  uint64_t bytes;
  const char* path;  // a literal
  uint64_t postMicroseconds;
  uint64_t xferMicroseconds;
};

class Recorder {
 public:
  Recorder(const Config& config, const std::string& agent, uint64_t id);

  void moved(const Moved& what, const std::string& peer, PeerAccount& account);
  void note(EventType type, uint64_t value);
  void count(uint64_t Traffic::*mishap, const std::string& peer);

  Totals totals();
  Snapshot snapshot();
  // Swaps the queue with an empty one. Gives how many events found it full.
  uint64_t takeEvents(std::vector<Event>& events);
  void countDropped(uint64_t count);

 private:
  struct Account {
    PeerAccount traffic = std::make_shared<Traffic>();
    uint64_t lastOpened = 0;
  };

  const PeerAccount& accountOf(const std::string& peer);
  template <class... Events>
  void add(Events... together);

  const uint64_t capacity_;  // of the queue; 0 without a ring
  Mutex mutex_;
  Snapshot state_;  // but for its paths and peers
  std::vector<std::pair<const char*, Traffic>> paths_;
  std::map<std::string, Account> peers_;
  uint64_t opened_ = 0;
  size_t pruneAt_;
  std::vector<Event> events_;
  uint64_t lost_ = 0;
};

}  // namespace sluice::telemetry
