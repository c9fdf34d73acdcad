#include "team.h"

#include <algorithm>

#include "base/thread.h"

namespace nixlbench {
namespace {

constexpr Duration kTick = 200ms;
constexpr Duration kHeartbeat = 1s;
constexpr std::chrono::seconds kLongestSilence = 6s;

}  // namespace

Team::Team(const Config& config) : members_(config.processes) {
  switch (config.meeting) {
    case Meeting::Nobody:
      rank_ = 0;
      return;
    case Meeting::Local:
      runtime_ = localRuntime();
      break;
    case Meeting::Asio:
      runtime_ = asioRuntime();
      break;
    case Meeting::Etcd:
      runtime_ = etcdRuntime(config.processes);
  }
  thread_ = startThread("nixlbench-team", [this] { run(); });
  try {
    std::unique_lock lock(mutex_);
    await(lock, [&] { return rank_ >= 0; });
  } catch (const std::exception& failure) {
    leave(failure.what());
    throw;
  }
}

template <class Done>
void Team::await(std::unique_lock<std::mutex>& lock, Done done, const std::function<void()>& meanwhile) {
  while (!done()) {
    if (troubled()) {
      lock.unlock();
      requireUntroubled();
    }
    if (changed_.wait_for(lock, 50ms) == std::cv_status::no_timeout || !meanwhile) continue;
    lock.unlock();
    meanwhile();
    lock.lock();
  }
}

void Team::requireUntroubled() const {
  if (interrupted) fail(NIXL_ERR_CANCELED, "interrupted");
  const std::lock_guard lock(mutex_);
  if (troubled_) fail(NIXL_ERR_REMOTE_DISCONNECT, "{}", cause_);
}

std::vector<std::string> Team::gather(const std::string& ours, const std::function<void()>& meanwhile) {
  if (interrupted) requireUntroubled();
  if (!runtime_) return {ours};
  std::unique_lock lock(mutex_);
  members_[rank_].brought.push_back(ours);
  outbox_.push_back(static_cast<char>(kGathered) + ours);
  runtime_->wake();
  await(
      lock,
      [&] {
        return std::ranges::none_of(members_, [](const Member& member) { return member.brought.empty(); });
      },
      meanwhile);
  std::vector<std::string> all;
  for (Member& member : members_) {
    all.push_back(std::move(member.brought.front()));
    member.brought.pop_front();
  }
  return all;
}

void Team::leave(const std::string& failure) {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    if (!failure.empty() && !troubled_) outbox_.push_back(static_cast<char>(kFailed) + failure);
    leaving_ = true;
  }
  runtime_->wake();
  thread_.join();
}

// The team's thread

void Team::formed(int rank) {
  const std::lock_guard lock(mutex_);
  rank_ = rank;
  changed_.notify_all();
}

void Team::receive(int from, std::string_view message) {
  if (message.starts_with(kFailed))
    return trouble(fmt::format("rank {} has failed: {}", from, inQuotes(message.substr(1))));
  const std::lock_guard lock(mutex_);
  members_.at(from).silentFor = {};
  if (message.starts_with(kGathered)) members_[from].brought.emplace_back(message.substr(1));
  changed_.notify_all();
}

void Team::trouble(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (!troubled_.exchange(true)) cause_ = cause;
  changed_.notify_all();
}

void Team::run() {
  try {
    for (Instant last = Clock::now();;) {
      const Instant due = runtime_->work(*this);
      const Instant now = Clock::now();
      // A longer gap means that this process was stopped, which is nobody else's fault.
      if (!turn(std::min(now - std::exchange(last, now), 2 * kTick))) break;
      runtime_->sleepUntil(std::min(due, now + kTick));
    }
  } catch (const std::exception& failure) {
    trouble(failure.what());
  }
  try {
    runtime_->leave();
  } catch (const std::exception&) {  // the others are gone, or find out by the silence
  }
}

// False once it has sent its last.
bool Team::turn(Duration elapsed) {
  std::unique_lock lock(mutex_);
  std::vector<std::string> messages = std::exchange(outbox_, {});
  const bool leaving = leaving_;
  if (rank_ < 0) return !leaving;
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (rank != rank_ && (members_[rank].silentFor += elapsed) > kLongestSilence) {
      fail(NIXL_ERR_REMOTE_DISCONNECT, "rank {} has been silent for {} s: it was killed, frozen or cut off",
           rank, kLongestSilence.count());
    }
  }
  lock.unlock();
  if ((sinceSent_ += elapsed) >= kHeartbeat) messages.emplace_back(1, kAlive);
  for (const std::string& message : messages) {
    runtime_->send(message);
    sinceSent_ = {};
  }
  return !leaving;
}

}  // namespace nixlbench
