#include "discovery/listener/courier.h"

#include "discovery/listener/local_door.h"

namespace sluice::listener {
namespace {

constexpr Duration kAnswerLimit = 10s;
// A fetch that was waiting reaches an agent the moment it starts, before its program has registered anything.
constexpr Duration kRegistrationGrace = 5s;

}  // namespace

Courier::Courier(Reactor& reactor, const Trust& trust, Subscriber& subscriber, Endpoint endpoint,
                 Duration patience)
    : reactor_(reactor),
      trust_(trust),
      subscriber_(subscriber),
      endpoint_(std::move(endpoint)),
      patience_(patience),
      retry_("the listener at " + endpoint_.text(), 2 * kRegistrationGrace, 200ms) {}

void Courier::add(Errand errand) {
  // Programs repeat these calls while they wait. One that has been asked may be answered from before this
  // call.
  const auto needless = [&](const Errand& each) {
    const bool same = each.body == errand.body && each.fetchedName == errand.fetchedName;
    return each.kind == errand.kind && (same || errand.whole);
  };
  // Parts keep their order, as later ones may need the connection data of earlier ones.
  const bool part = errand.kind == Kind::Load && !errand.whole;
  const auto unasked = errands_.begin() + (asked_ ? 1 : 0);
  if (!part) {
    errands_.erase(std::remove_if(unasked, errands_.end(), needless), errands_.end());
  } else if (unasked != errands_.end() && needless(errands_.back())) {
    return;
  }
  errand.giveUpAt = Clock::now() + patience_;
  errands_.push_back(std::move(errand));
}

void Courier::dropFetchesOf(const std::string& name) {
  const auto fetches = [&](const Errand& each) {
    return each.kind == Kind::Fetch && each.fetchedName == name;
  };
  errands_.erase(std::remove_if(errands_.begin() + (asked_ ? 1 : 0), errands_.end(), fetches),
                 errands_.end());
}

Service::Status Courier::work() {
  if (Clock::now() >= retry_.due()) {
    paused_ = false;
    try {
      if (conversation_ || connect()) converse();
    } catch (const Error& error) {
      onFailure(error);
    }
  }
  const auto isSend = [](const Errand& each) { return each.kind != Kind::Fetch; };
  const bool sending = !paused_ && std::any_of(errands_.begin(), errands_.end(), isSend);
  if (paused_) return {retry_.due(), sending};
  return {conversation_ ? conversation_->line().lastActive() + kAnswerLimit : Instant::max(), sending};
}

void Courier::pause(std::string_view cause) {
  retry_.failed(cause);
  paused_ = true;
}

bool Courier::connect() {
  if (!connector_) connector_.emplace(reactor_, endpoint_);
  const auto* addresses = connector_->addresses();
  if (!addresses) return false;
  auto line = connector_->advance();
  if (!line) return false;
  // The port answers, so its local door is open too, if it has one.
  auto local = enterLocalDoor(*addresses, endpoint_.port);
  connector_.reset();
  if (local) (line = std::make_unique<Line>(std::move(*local)))->wakes(reactor_);
  conversation_.emplace(Conversation::End::Caller, std::move(line), trust_, local.has_value());
  return true;
}

void Courier::converse() {
  while (!errands_.empty() && conversation_->shakeHands()) {
    const Errand& request = errands_.front();
    if (request.kind == Kind::Load && !conversation_->trustsListener()) {
      subscriber_.refused(
          endpoint_, "",
          fmt::format("the listener at {} is not known to be this user's, so it was not sent the metadata: "
                      "set the same SLUICE_SECRET on both ends, or SLUICE_TRUST_NETWORK=1 here too",
                      endpoint_.text()));
      errands_.pop_front();
      continue;
    }
    if (!std::exchange(asked_, true)) conversation_->send(request.kind, request.body);
    const auto reply = conversation_->receive();
    if (!reply) break;
    asked_ = false;
    if (!heed(*reply)) {
      errands_.push_back(std::move(errands_.front()));  // it may be waiting for one of the others
      errands_.pop_front();
      return pause("it has registered no memory yet");
    }
    errands_.pop_front();
  }
  if (Clock::now() >= conversation_->line().lastActive() + kAnswerLimit)
    fail(NIXL_ERR_REMOTE_DISCONNECT, "no answer in {} s", Seconds(kAnswerLimit).count());
}

// False to ask again in a moment.
bool Courier::heed(const Message& reply) {
  const Errand& errand = errands_.front();
  if (reply.kind == Kind::Failed) {
    log(Level::Error, "the agent at {} answers {}", endpoint_.text(), inQuotes(reply.body));
    return true;
  }
  if (errand.kind != Kind::Fetch) return true;
  if (reply.kind == Kind::DoneBare && retry_.failures() > 0) {
    if (!bareUntil_) bareUntil_ = Clock::now() + kRegistrationGrace;
    if (Clock::now() < *bareUntil_) return false;
  }
  try {
    subscriber_.loadAnswer(endpoint_, errand.fetchedName, reply.body);
  } catch (const Error& error) {
    log(Level::Error, "cannot load the metadata from {}: {}", endpoint_.text(), error.what());
  }
  return true;
}

void Courier::onFailure(const Error& error) {
  hangUp();
  if (error.status() == NIXL_ERR_NOT_ALLOWED) {
    const std::string cause = fmt::format("the listener at {} and this agent refuse each other, as {}",
                                          endpoint_.text(), error.what());
    for (const Errand& errand : errands_) subscriber_.refused(endpoint_, errand.fetchedName, cause);
    return errands_.clear();
  }
  const size_t late =
      std::erase_if(errands_, [](const Errand& each) { return Clock::now() >= each.giveUpAt; });
  if (!errands_.empty()) pause(error.what());
  if (late == 0) return;
  log(Level::Error, "gave up on the listener at {} after {} s (SLUICE_LISTENER_TIMEOUT): {}",
      endpoint_.text(), Seconds(patience_).count(), error.what());
}

void Courier::hangUp() {
  connector_.reset();
  conversation_.reset();
  asked_ = false;
}

}  // namespace sluice::listener
