#pragma once

#include <deque>
#include <list>
#include <thread>

#include "storage/s3/call.h"
#include "storage/s3/keyring.h"

namespace sluice::storage::s3 {

// Runs calls on its threads: signs them, tries them again, and gives up on them.
class Client {
 public:
  Client(Config config, CredentialSource credentials);
  ~Client() { stop(); }

  const Config& config() const { return config_; }
  // Sources take turns. They and their calls are destroyed with no lock held, so that may submit others.
  void submit(CallSource source, const Job* job = nullptr);
  void submit(std::unique_ptr<Call> call);
  // Drops the sources of jobs that have stopped, and the calls that are no longer wanted.
  void prune();
  // Gives the calls that are still wanted a moment to end.
  void stop();

 private:
  struct Queued {
    CallSource source;
    const Job* job = nullptr;  // which the source keeps alive
    Instant since;
  };
  struct Running {
    std::unique_ptr<Call> call;
    Instant began = Clock::now();
    std::unique_ptr<Http::Exchange> exchange = nullptr;  // null between attempts
    Instant due = began;                                 // of the next attempt, or the current one
    unsigned attempts = 0;
    uint64_t bytesMoved = 0;
    Duration silentFor{};
  };
  struct Worker {
    Http http;
    std::list<Running> running;
    std::thread thread;
  };

  void wakeAll();
  void run(Worker& worker);
  Instant turn(Worker& worker, Duration elapsed);
  void admit(Worker& worker);
  bool advance(Worker& worker, Running& running, Duration elapsed);
  void attempt(Worker& worker, Running& running);
  bool conclude(Running& running);
  bool retryLater(Running& running, const Failure& failure);
  void giveUp(Running& running, Failure failure);

  const Config config_;
  Keyring keyring_;
  std::atomic<Instant> lastLife_{};  // an answer that was not worth a retry, or a body on its way
  std::atomic<bool> reached_{false};
  std::atomic<Instant> stopBy_{Instant::max()};

  std::mutex mutex_;
  std::deque<Queued> queue_;
  Failure outage_;
  Instant outageAt_;
  bool stopped_ = false;
  std::deque<Worker> workers_;
};

}  // namespace sluice::storage::s3
