#include "telemetry/recorder.h"

#include <algorithm>
#include <climits>
#include <cstring>

namespace sluice::telemetry {
namespace {

// Of peers that are no longer loaded. Clients that add a peer for each tensor come back to them.
constexpr size_t kRememberedPeers = 1024;

std::string hostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

void countTime(std::vector<uint64_t>& counts, const std::vector<double>& bounds, uint64_t microseconds) {
  size_t bucket = 0;
  while (bucket < bounds.size() && static_cast<double>(static_cast<int64_t>(microseconds)) > bounds[bucket])
    ++bucket;
  ++counts[bucket];
}

}  // namespace

Recorder::Recorder(const Config& config, const std::string& agent, uint64_t id)
    : capacity_(config.sink == Sink::Ring ? config.capacity : 0), pruneAt_(2 * kRememberedPeers) {
  static std::atomic<uint32_t> agents{0};
  state_.agent = agent;
  state_.host = hostName();
  state_.localRank = config.localRank;
  state_.id = id;
  state_.pid = getpid();
  state_.number = agents++;
  state_.exported = config.exported;
  state_.bounds = config.bounds;
  state_.xferTimes = state_.postTimes = std::vector<uint64_t>(config.bounds.size() + 1);
}

template <class... Events>
[[gnu::always_inline]] inline void Recorder::add(Events... together) {
  ((state_.totals.sums[together.type] += together.value, state_.totals.last[together.type] = together.value),
   ...);
  if (capacity_ == 0) return;
  uint32_t left = ((state_.exported >> together.type & 1) + ...);
  if (events_.size() + left > capacity_) {
    lost_ += left;
  } else {
    ((state_.exported >> together.type & 1 ? events_.push_back({together.type, --left, together.value})
                                           : void()),
     ...);
  }
}

void Recorder::moved(const Moved& what, const std::string& peer, PeerAccount& account) {
  const bool wrote = what.op == NIXL_WRITE;
  const std::lock_guard lock(mutex_);
  add(Event{kPostTime, 0, what.postMicroseconds}, Event{kXferTime, 0, what.xferMicroseconds},
      Event{wrote ? kTxBytes : kRxBytes, 0, what.bytes}, Event{wrote ? kTxRequests : kRxRequests, 0, 1});
  countTime(state_.postTimes, state_.bounds, what.postMicroseconds);
  countTime(state_.xferTimes, state_.bounds, what.xferMicroseconds);
  if (what.bytes == 0) return;
  if (!account) account = accountOf(peer);
  account->bytes[what.op] += what.bytes;
  auto path = std::find_if(paths_.begin(), paths_.end(), [&](const auto& each) {
    return each.first == what.path || std::strcmp(each.first, what.path) == 0;
  });
  if (path == paths_.end()) path = paths_.insert(path, {what.path, {}});
  path->second.bytes[what.op] += what.bytes;
}

void Recorder::note(EventType type, uint64_t value) {
  const std::lock_guard lock(mutex_);
  add(Event{type, 0, value});
}

void Recorder::count(uint64_t Traffic::*mishap, const std::string& peer) {
  const std::lock_guard lock(mutex_);
  ++(state_.totals.all.*mishap);
  ++(*accountOf(peer).*mishap);
}

const PeerAccount& Recorder::accountOf(const std::string& peer) {
  if (peers_.size() >= pruneAt_) {
    std::erase_if(peers_, [&](const auto& entry) {
      return entry.second.traffic.use_count() == 1 && opened_ - entry.second.lastOpened > kRememberedPeers;
    });
    pruneAt_ = peers_.size() + kRememberedPeers;
  }
  Account& account = peers_[peer];
  account.lastOpened = ++opened_;
  return account.traffic;
}

Totals Recorder::totals() {
  const std::lock_guard lock(mutex_);
  return state_.totals;
}

Snapshot Recorder::snapshot() {
  const std::lock_guard lock(mutex_);
  Snapshot copy = state_;
  copy.takenAt = Clock::now().time_since_epoch() / 1ns;
  copy.paths.assign(paths_.begin(), paths_.end());
  for (const auto& [name, account] : peers_) copy.peers.emplace_back(name, *account.traffic);
  return copy;
}

uint64_t Recorder::takeEvents(std::vector<Event>& events) {
  events.clear();
  const std::lock_guard lock(mutex_);
  events.swap(events_);
  return std::exchange(lost_, 0);
}

void Recorder::countDropped(uint64_t count) {
  const std::lock_guard lock(mutex_);
  state_.totals.sums[kDropped] += count;
}

}  // namespace sluice::telemetry
