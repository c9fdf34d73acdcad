// The processes of one run. They only ever take turns to tell one another something, all at once.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "config.h"

namespace nixlbench {

inline std::atomic<bool> interrupted{false};

class Team;

// Carries a team's messages, on the team's thread. Its calls throw once it cannot go on.
class Runtime {
 public:
  virtual ~Runtime() = default;
  // Sends and receives what it can. Gives the time at which it has more to do.
  virtual Instant work(Team& team) = 0;
  // To all the others, in order.
  virtual void send(const std::string& message) = 0;
  virtual void sleepUntil(Instant due) = 0;
  virtual void wake() = 0;  // from any thread
  // Makes sure that what was sent arrives, within a moment.
  virtual void leave() = 0;
};

std::unique_ptr<Runtime> etcdRuntime(int processes);
std::unique_ptr<Runtime> asioRuntime();
// Forks, so it must come before any thread. It returns in both processes.
std::unique_ptr<Runtime> localRuntime();

class Team {
 public:
  // Returns once all have met.
  explicit Team(const Config& config);
  ~Team() { leave(""); }

  int rank() const { return rank_; }
  // Gives what each has brought, by rank. Throws if one has failed, died or frozen before it brought its own.
  std::vector<std::string> gather(const std::string& ours = "", const std::function<void()>& meanwhile = {});
  bool troubled() const {
    return troubled_.load(std::memory_order_relaxed) || interrupted.load(std::memory_order_relaxed);
  }
  void requireUntroubled() const;
  // With a `failure`, the others fail too, and show it.
  void leave(const std::string& failure);

  // For the runtime.
  void formed(int rank);
  void receive(int from, std::string_view message);

 private:
  enum Kind : char { kAlive = 'a', kGathered = 'g', kFailed = 'f' };
  struct Member {
    std::deque<std::string> brought;
    Duration silentFor{};
  };

  void run();
  bool turn(Duration elapsed);
  void trouble(const std::string& cause);
  template <class Done>
  void await(std::unique_lock<std::mutex>& lock, Done done, const std::function<void()>& meanwhile = {});

  std::unique_ptr<Runtime> runtime_;
  std::atomic<int> rank_{-1};
  std::atomic<bool> troubled_{false};
  Duration sinceSent_{};

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Member> members_;
  std::vector<std::string> outbox_;
  std::string cause_;
  bool leaving_ = false;
  std::thread thread_;
};

}  // namespace nixlbench
