#include "transport/tcp/dialer.h"

#include <algorithm>
#include <cerrno>

#include "transport/outcomes.h"

namespace sluice::tcp {
namespace {

constexpr Duration kFirstBackOff = 100ms;
constexpr Duration kLongestBackOff = 1s;
constexpr Duration kLongestBackOffInVain = 10min;  // for a way that never worked, while another does
// A peer that closed the lifeline is dead unless it answers again this soon, as it would behind a proxy.
constexpr Duration kFarewellGrace = 500ms;
// A refusal alone may be a firewall's. Requests wait out a short run of them, and only a long one means that
// the peer has ended.
constexpr Duration kRefusalGrace = 5s;
constexpr Duration kRefusalLimit = 2min;
// A link this many times slower than another would hold up the end of every request.
constexpr uint64_t kSlowLinkFactor = 4;
constexpr uint64_t kLeastRealMegabits = 100;  // what a link of unknown speed is at least
constexpr Duration kFirstBench = 2s;
constexpr Duration kLongestBench = 2min;
constexpr Duration kAttemptLimit = 10s;
constexpr size_t kMostLeads = 256;

}  // namespace

Dialer::Dialer(Reactor& reactor, Reactor::Handler onActivity, Identity peer, const std::vector<Way>& ways,
               unsigned bulkStreams)
    : reactor_(reactor),
      onActivity_(std::move(onActivity)),
      peer_(std::move(peer)),
      bulkStreams_(bulkStreams) {
  addWays(ways);
}

void Dialer::addWays(const std::vector<Way>& ways) {
  for (const Way& way : ways) {
    const auto same = [&](const Lead& lead) {
      return lead.way.source == way.source && lead.way.target == way.target;
    };
    if (leads_.size() < kMostLeads && std::none_of(leads_.begin(), leads_.end(), same))
      leads_.push_back({way});
  }
}

Dialer::News Dialer::advance() {
  heedLifeline();
  attempts_.remove_if([&](Attempt& attempt) {
    try {
      if (!attempt.handshake.advance()) return false;
      reactor_.unwatch(attempt.handshake.socket.fd());
      succeed(attempt);
    } catch (const Error& error) {
      endAttempt(attempt, error);
    }
    return true;
  });
  if (news_.restart.empty() && news_.gone.ok()) launchAll();
  return std::exchange(news_, {});
}

Dialer::News Dialer::tick(Duration elapsed) {
  restartedThisTick_ = false;
  attempts_.remove_if([&](Attempt& attempt) {
    if ((attempt.age += elapsed) < kAttemptLimit) return false;
    endAttempt(attempt, Broken("it takes the call and says nothing"));
    return true;
  });
  // A port that still takes calls is that of a live process, which may be stopped.
  const auto taken = [](const Attempt& attempt) {
    return attempt.lead->everUp && attempt.handshake.socket.established();
  };
  if (sinceFarewell_ && (*sinceFarewell_ += elapsed) > kFarewellGrace &&
      std::none_of(attempts_.begin(), attempts_.end(), taken))
    news_.gone = peerGone(peer_.name);
  if (sinceRefusal_) *sinceRefusal_ += elapsed;
  for (Lead& lead : leads_) {
    lead.retryIn = std::max<Duration>(lead.retryIn - elapsed, 0s);
    lead.benchedFor -= elapsed;
  }
  if (news_.restart.empty() && news_.gone.ok()) launchAll();
  return std::exchange(news_, {});
}

void Dialer::endAttempt(const Attempt& attempt, const Error& error) {
  const Dialing& handshake = attempt.handshake;
  reactor_.unwatch(handshake.socket.fd());
  const auto role = handshake.hello() ? std::optional(handshake.hello()->role) : std::nullopt;
  noteFailure(*attempt.lead, role, error);
  // The peer may have counted it in.
  if (handshake.answered() && role != Role::Lifeline) news_.restart = error.what();
}

void Dialer::heedLifeline() {
  try {
    if (lifeline_) lifeline_->requireQuiet();
  } catch (const Broken& broken) {
    if (broken.code == Broken::kClosed) {
      sinceFarewell_ = 0s;
      news_.restart = broken.what();
    }
    dropLifeline();
  }
}

void Dialer::dropLifeline() {
  if (lifeline_) reactor_.unwatch(lifeline_->fd());
  lifeline_.reset();
  dialedLifeline_ = false;
}

void Dialer::succeed(Attempt& attempt) {
  Lead& lead = *attempt.lead;
  TcpSocket& socket = attempt.handshake.socket;
  const auto& hello = attempt.handshake.hello();
  if (!hello) {
    lead.up = lead.everUp = true;
    lead.local = socket.localIp();
    lead.failure.clear();
    sinceFarewell_.reset();
    return sinceRefusal_.reset();
  }
  lead.backOff = 0s;
  socket.tune();
  if (hello->role != Role::Lifeline) {
    news_.streams.emplace_back(hello->role, std::move(socket));
    return;
  }
  everConnected_ = true;
  lifeline_ = std::move(socket);
  reactor_.watch(lifeline_->fd(), onActivity_);
}

void Dialer::noteFailure(Lead& lead, std::optional<Role> role, const Error& error) {
  if (role == Role::Lifeline) dialedLifeline_ = false;
  if (role == Role::Control) dialedControl_ = false;
  if (role == Role::Bulk) --lead.bulkStreams;

  const auto* broken = dynamic_cast<const Broken*>(&error);
  const bool othersWork =
      std::any_of(leads_.begin(), leads_.end(), [&](const Lead& each) { return each.up && &each != &lead; });
  lead.up = false;
  lead.failure = error.what();
  lead.someoneElse = error.status() == NIXL_ERR_MISMATCH;
  lead.refused = lead.someoneElse || (broken && broken->code == ECONNREFUSED);
  lead.backOff = std::clamp(2 * lead.backOff, kFirstBackOff,
                            othersWork && !lead.everUp ? kLongestBackOffInVain : kLongestBackOff);
  lead.retryIn = lead.backOff;

  if (error.status() == NIXL_ERR_NOT_ALLOWED) {
    news_.gone = {NIXL_ERR_NOT_ALLOWED,
                  fmt::format("cannot connect to agent {}: {}", inQuotes(peer_.name), error.what())};
    return;
  }
  if (lead.everUp && lead.refused && sinceFarewell_) news_.gone = peerGone(peer_.name);
  judge();
}

// What it means that calls are refused. Once a way has worked, only such ways can speak for the peer.
void Dialer::judge() {
  bool refused = false;
  bool replaced = everConnected_;
  for (const Lead& lead : leads_) {
    if (everConnected_ && !lead.everUp) continue;
    if (lead.failure.empty()) return;
    refused |= lead.refused;
    replaced &= lead.someoneElse;
  }
  if (!refused || lifeline_) return sinceRefusal_.reset();
  if (!sinceRefusal_) sinceRefusal_ = 0s;
  if (replaced || *sinceRefusal_ > kRefusalLimit) news_.gone = peerGone(peer_.name);
  if (everConnected_ && *sinceRefusal_ < kRefusalGrace) return;
  news_.refused = {
      NIXL_ERR_REMOTE_DISCONNECT,
      fmt::format("cannot reach agent {} ({}): it has ended, or a firewall rejects the port, which "
                  "SLUICE_TCP_PORTS can fix. Its metadata stays loaded",
                  inQuotes(peer_.name), describeFailures())};
}

void Dialer::bench(const Ip& target) {
  for (Lead& lead : leads_) {
    if (lead.way.target != target) continue;
    if (lead.benchedFor < -kLongestBench) lead.nextBench = {};
    lead.benchedFor = lead.nextBench = std::clamp(4 * lead.nextBench, kFirstBench, kLongestBench);
  }
}

// The links to spread over: no two share an interface at either end, and those in use stay.
std::vector<Dialer::Lead*> Dialer::chooseLeads() {
  const bool allBenched = std::none_of(leads_.begin(), leads_.end(),
                                       [](const Lead& each) { return each.up && each.benchedFor <= 0s; });
  const auto playing = [&](const Lead& lead) { return allBenched || lead.benchedFor <= 0s; };
  uint64_t fastest = 0;
  for (const Lead& lead : leads_) {
    if (lead.up && playing(lead))
      fastest = std::max<uint64_t>(fastest, lead.way.megabits != 0 ? lead.way.megabits : kLeastRealMegabits);
  }
  std::vector<Lead*> chosen;
  for (const bool inUse : {true, false}) {
    for (Lead& lead : leads_) {
      if (!lead.up || (lead.bulkStreams > 0) != inUse) continue;
      const auto overlaps = [&](const Lead* other) {
        return other->way.targetInterface == lead.way.targetInterface || other->local == lead.local;
      };
      if (!playing(lead) || (lead.way.megabits != 0 && lead.way.megabits * kSlowLinkFactor < fastest)) {
        regrouping_ |= inUse;
      } else if (std::none_of(chosen.begin(), chosen.end(), overlaps)) {
        chosen.push_back(&lead);
      }
    }
  }
  return chosen;
}

void Dialer::launchAll() {
  for (Lead& lead : leads_) {
    if (lead.up || lead.retryIn > 0s) continue;
    const auto onIt = [&](const Attempt& attempt) { return attempt.lead == &lead; };
    if (std::none_of(attempts_.begin(), attempts_.end(), onIt)) launch(lead, std::nullopt);
  }
  const std::vector<Lead*> chosen = chooseLeads();
  if (regrouping_) news_.restart = "a better link has answered";
  if (regrouping_ || chosen.empty()) return;
  if (!dialedLifeline_) launch(*chosen[0], Role::Lifeline);
  if (!dialedControl_) launch(*chosen[0], Role::Control);
  const size_t share = (bulkStreams_ + chosen.size() - 1) / chosen.size();
  for (Lead* lead : chosen) {
    while (lead->up && lead->bulkStreams < share) launch(*lead, Role::Bulk);
  }
}

void Dialer::launch(Lead& lead, std::optional<Role> role) {
  dialedLifeline_ |= role == Role::Lifeline;
  dialedControl_ |= role == Role::Control;
  lead.bulkStreams += role == Role::Bulk;
  lead.failure.clear();
  try {
    Dialing handshake(TcpSocket::connect(lead.way.source, lead.way.target, lead.way.port), peer_,
                      role ? std::optional(Hello{session_, epoch_, *role}) : std::nullopt);
    reactor_.watch(handshake.socket.fd(), onActivity_);
    attempts_.push_back({&lead, std::move(handshake)});
  } catch (const Error& error) {
    noteFailure(lead, role, error);
  }
}

void Dialer::abandonAttempts() {
  for (const Attempt& attempt : std::exchange(attempts_, {})) reactor_.unwatch(attempt.handshake.socket.fd());
  dialedLifeline_ = lifeline_.has_value();
  dialedControl_ = false;
}

void Dialer::restart() {
  ++epoch_;
  abandonAttempts();
  const bool again = std::exchange(restartedThisTick_, true);
  for (Lead& lead : leads_) {
    lead.bulkStreams = 0;
    if (regrouping_) continue;
    lead.up = false;
    lead.backOff = 0s;
    lead.retryIn = again ? 1ns : 0ns;
  }
  regrouping_ = false;
  launchAll();
}

void Dialer::hurry() {
  for (Lead& lead : leads_) {
    if (lead.failure.empty() || lead.everUp) continue;
    lead.failure.clear();
    lead.retryIn = 0s;
  }
}

void Dialer::stop() {
  abandonAttempts();
  dropLifeline();
}

void Dialer::setWatchful(bool watchful) const {
  if (lifeline_) lifeline_->setWatchful(watchful);
}

std::string Dialer::describeStreams() const {
  std::string text;
  for (const Lead& lead : leads_) {
    if (lead.bulkStreams == 0) continue;
    text +=
        fmt::format("{}{} {} from {} to {}", text.empty() ? "" : " and ", lead.bulkStreams,
                    lead.bulkStreams == 1 ? "stream" : "streams", lead.local.text(), lead.way.target.text());
  }
  return text;
}

std::string Dialer::describeFailures() const {
  std::string text;
  for (const Lead& lead : leads_) {
    text += fmt::format("{}{} port {}: {}", text.empty() ? "" : "; ", lead.way.target.text(), lead.way.port,
                        lead.failure.empty() ? "no answer yet" : lead.failure);
  }
  return text;
}

}  // namespace sluice::tcp
