#include "storage/s3/keyring.h"

#include "base/log.h"
#include "base/thread.h"

namespace sluice::storage::s3 {
namespace {

constexpr Duration kLeastGap = 1s;  // between two questions to the source

// The wall clock is asked anew after an hour at most, in case it was set or the host was suspended.
Instant renewalOf(const Credentials& keys) {
  if (!keys.expiry) return Instant::max();
  const Duration left = *keys.expiry - std::chrono::system_clock::now();
  return Clock::now() + std::min<Duration>(std::max<Duration>(left - 5min, left / 2), 1h);
}

}  // namespace

Keyring::Keyring(CredentialSource source)
    : source_(std::move(source)),
      current_(std::make_shared<const Credentials>(source_(stopping_))),
      thread_(startThread("sluice-keys", [this] { run(); })) {}

std::shared_ptr<const Credentials> Keyring::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

void Keyring::doubt() {
  const std::lock_guard lock(mutex_);
  doubted_ = true;
  changed_.notify_all();
}

void Keyring::stop() {
  stopping_ = true;
  doubt();
  if (thread_.joinable()) thread_.join();
}

void Keyring::run() {
  std::unique_lock lock(mutex_);
  Instant due = renewalOf(*current_);
  for (Duration gap = kLeastGap;; changed_.wait_for(lock, gap, [&] { return stopping_.load(); })) {
    changed_.wait_until(lock, due, [&] { return doubted_ || stopping_; });
    if (stopping_) return;
    doubted_ = false;
    const bool hadKeys = !current_->id.empty();
    lock.unlock();
    try {
      auto fresh = std::make_shared<const Credentials>(source_(stopping_));
      if (hadKeys && fresh->id.empty()) fail(NIXL_ERR_BACKEND, "their source has none");
      due = renewalOf(*fresh);
      gap = kLeastGap;
      lock.lock();
      current_ = std::move(fresh);
    } catch (const std::exception& failure) {
      if (gap == kLeastGap && !stopping_)
        log(Level::Warn, "cannot renew the AWS credentials, and will keep trying: {}", failure.what());
      due = Clock::now();
      gap = std::min<Duration>(2 * gap, 30s);
      lock.lock();
    }
  }
}

}  // namespace sluice::storage::s3
