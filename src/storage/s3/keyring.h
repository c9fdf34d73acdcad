#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "storage/s3/credentials.h"

namespace sluice::storage::s3 {

// The current credentials. A thread of its own renews them before they expire, so no request waits for that.
class Keyring {
 public:
  // Throws if the source fails.
  explicit Keyring(CredentialSource source);
  ~Keyring() { stop(); }

  std::shared_ptr<const Credentials> current() const;
  // A server has refused them, so ask the source again.
  void doubt();
  void stop();

 private:
  void run();

  const CredentialSource source_;
  std::atomic<bool> stopping_{false};
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<const Credentials> current_;
  bool doubted_ = false;
  std::thread thread_;
};

}  // namespace sluice::storage::s3
