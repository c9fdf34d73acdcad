#include "storage/s3/client.h"

#include <random>

#include "base/log.h"
#include "base/thread.h"
#include "storage/s3/verdict.h"

namespace sluice::storage::s3 {
namespace {

constexpr Duration kTick = 100ms;
constexpr Duration kLeavingTime = 3s;
constexpr Duration kCleaningTime = 15min;
constexpr Duration kConnectTime = 5s;
// A server that has answered before is probably restarting. One that never has is probably a mistake.
constexpr unsigned kAttemptsAtAKnownServer = 10;
constexpr unsigned kAttemptsAtAStranger = 3;

Duration backOffAfter(unsigned attempts) {
  thread_local std::minstd_rand random(std::random_device{}());
  const Duration most = std::min<Duration>(25ms * (1 << std::min(attempts, 10U)), 3s);
  return Duration(std::uniform_int_distribution(most.count() / 2, most.count())(random));
}

std::string urlOf(const Config& config, const Call& call) {
  std::string url = config.bucketUrl + "/";
  for (std::string_view rest = call.key; !rest.empty();) {
    const size_t slash = std::min(rest.find('/'), rest.size());
    url += urlEncoded(rest.substr(0, slash)).append(rest.substr(slash, 1));
    rest.remove_prefix(std::min(slash + 1, rest.size()));
  }
  return call.query.empty() ? url : url + "?" + call.query;
}

}  // namespace

Client::Client(Config config, CredentialSource credentials)
    : config_(std::move(config)), keyring_(std::move(credentials)), workers_(config_.threads) {
  try {
    for (Worker& worker : workers_)
      worker.thread = startThread("sluice-s3", [this, &worker] { run(worker); });
  } catch (...) {
    stop();
    throw;
  }
}

void Client::submit(CallSource source, const Job* job) {
  std::unique_lock lock(mutex_);
  if (!stopped_) queue_.push_back({std::move(source), job, Clock::now()});
  lock.unlock();
  wakeAll();
}

void Client::submit(std::unique_ptr<Call> call) {
  submit([only = std::make_shared<std::unique_ptr<Call>>(std::move(call))] { return std::move(*only); });
}

void Client::prune() {
  std::unique_lock lock(mutex_);
  const auto stopped = std::stable_partition(
      queue_.begin(), queue_.end(), [](const Queued& each) { return !each.job || !each.job->stopped(); });
  const std::vector<Queued> dropped{std::move_iterator(stopped), std::move_iterator(queue_.end())};
  queue_.erase(stopped, queue_.end());
  lock.unlock();
  wakeAll();
}

void Client::wakeAll() {
  for (Worker& worker : workers_) worker.http.wake();
}

void Client::stop() {
  stopBy_ = Clock::now() + kLeavingTime;
  wakeAll();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
  keyring_.stop();
  std::unique_lock lock(mutex_);
  stopped_ = true;
  const auto dropped = std::exchange(queue_, {});
  lock.unlock();
  for (Worker& worker : workers_) worker.running.clear();
}

void Client::run(Worker& worker) {
  for (Instant last = Clock::now(), now = last; now < stopBy_.load();
       last = std::exchange(now, Clock::now())) {
    Instant due = now + kTick;
    try {
      // A longer gap means that this process was stopped or had nothing to do, which is not the server's
      // fault.
      due = turn(worker, std::min(now - last, 2 * kTick));
    } catch (const std::exception& failure) {
      log(Level::Error, "an S3 thread carries on after: {}", failure.what());
    }
    if (due == Instant::max() && stopBy_.load() != Instant::max()) return;
    if (due > now) worker.http.sleepUntil(due);
  }
}

// Gives the time of the next one.
Instant Client::turn(Worker& worker, Duration elapsed) {
  worker.http.pump();
  worker.running.remove_if([&](Running& running) { return !advance(worker, running, elapsed); });
  admit(worker);
  Instant due = worker.running.empty() ? Instant::max() : Clock::now() + kTick;
  for (const Running& running : worker.running) {
    if (!running.exchange) due = std::min(due, running.due);
  }
  return due;
}

void Client::admit(Worker& worker) {
  size_t busy = std::ranges::count_if(
      worker.running, [](const Running& each) { return each.exchange || !each.call->cleansUp(); });
  while (busy < config_.connections / config_.threads) {
    Queued turn;
    std::unique_lock lock(mutex_);
    if (queue_.empty()) return;
    turn = std::move(queue_.front());
    queue_.pop_front();
    Running running{turn.source()};
    if (!running.call) continue;
    // What has waited through an outage shares its fate, or a long queue would take for ever to fail.
    const bool doomed =
        outageAt_ > std::max(lastLife_.load(), turn.since + 100ms) && !running.call->cleansUp();
    const Failure outage = doomed ? outage_ : Failure{};
    queue_.push_back(std::move(turn));
    lock.unlock();
    if (doomed) {
      running.call->failed({"it was not tried, as " + outage.cause, 0, true});
    } else if (advance(worker, running, 0s)) {
      worker.running.push_back(std::move(running));
      ++busy;
    }
  }
}

// False once the call is over.
bool Client::advance(Worker& worker, Running& running, Duration elapsed) {
  try {
    if (running.exchange && running.exchange->result()) return conclude(running);
    if (!running.call->wanted(running.exchange != nullptr)) return false;
    if (!running.exchange) {
      if (Clock::now() >= running.due) attempt(worker, running);
      return true;
    }
    const uint64_t moved = running.exchange->bytesMoved();
    const bool moving = std::exchange(running.bytesMoved, moved) != moved;
    running.silentFor = moving ? 0s : running.silentFor + elapsed;
    // The first bytes of an upload only fill the kernel's buffers.
    if (moving && (running.exchange->status() / 100 == 2 || Clock::now() - running.due > 1s))
      lastLife_ = Clock::now();
    if (running.silentFor < config_.stallTimeout) return true;
    const Failure silence{fmt::format("{} has been silent for {} s (SLUICE_STALL_TIMEOUT)", config_.server,
                                      config_.stallTimeout.count())};
    // If others are being served, only this connection is at fault.
    const bool othersLive = Clock::now() - lastLife_.load() < config_.stallTimeout / 2;
    if (othersLive || running.call->cleansUp()) return retryLater(running, silence);
    giveUp(running, silence);
  } catch (const std::exception& failure) {
    running.call->failed({Outcome::of(failure).cause});
  }
  return false;
}

void Client::attempt(Worker& worker, Running& running) {
  constexpr size_t kMostReplyBytes = 256 * kKiB;
  auto exchange =
      std::make_unique<Http::Exchange>(worker.http, urlOf(config_, *running.call), kMostReplyBytes);
  exchange->set(CURLOPT_PATH_AS_IS, 1L);  // a key may hold /../
  exchange->set(CURLOPT_CONNECTTIMEOUT_MS, long{kConnectTime / 1ms});
  exchange->set(CURLOPT_TCP_KEEPALIVE, 1L);
  exchange->trustOnly(config_.caFile);
  exchange->addHeader("x-amz-content-sha256", "UNSIGNED-PAYLOAD");
  keyring_.current()->sign(*exchange, config_.region, "s3");
  running.call->prepare(*exchange);
  exchange->start();
  running.exchange = std::move(exchange);
  running.silentFor = {};
  running.bytesMoved = 0;
  ++running.attempts;
}

bool Client::conclude(Running& running) {
  const Http::Exchange& exchange = *running.exchange;
  // A call that broke its exchange off has dealt with that itself.
  if (exchange.result() != CURLE_OK && !running.call->wanted(false)) return false;
  const Verdict verdict = Verdict::on(exchange, config_, !keyring_.current()->id.empty());
  if (exchange.status() != 0) reached_ = true;
  if (exchange.status() == 400 || exchange.status() == 403) keyring_.doubt();
  if (verdict.kind == Verdict::Transient) return retryLater(running, verdict.failure);
  lastLife_ = Clock::now();
  verdict.kind == Verdict::Success ? running.call->answered(exchange) : running.call->failed(verdict.failure);
  return false;
}

bool Client::retryLater(Running& running, const Failure& failure) {
  if (running.call->advanced()) running.attempts = 0;
  const bool spent = running.call->cleansUp()
                         ? Clock::now() - running.began > kCleaningTime
                         : running.attempts >= config_.attempts.value_or(reached_ ? kAttemptsAtAKnownServer
                                                                                  : kAttemptsAtAStranger);
  if (spent) {
    giveUp(running, {fmt::format("{} (tried {} times)", failure.cause, running.attempts), failure.status});
    return false;
  }
  log(Level::Debug, "will try a request for {} again: {}", inQuotes(running.call->key), failure.cause);
  running.exchange.reset();
  running.due = Clock::now() + backOffAfter(running.attempts);
  running.call->willRetry(failure);
  return true;
}

void Client::giveUp(Running& running, Failure failure) {
  failure.outage = true;
  if (lastLife_.load() < running.began) {
    const std::lock_guard lock(mutex_);
    outage_ = failure;
    outageAt_ = Clock::now();
  }
  running.call->failed(failure);
}

}  // namespace sluice::storage::s3
