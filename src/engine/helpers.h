#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "transport/transport.h"

namespace sluice {

// Threads that sleep until a large copy calls for them.
class Helpers final : public Crew {
 public:
  explicit Helpers(unsigned crewSize) : size_(crewSize) {}
  ~Helpers() { stop(); }

  // They start with the agent and so keep its CPU affinity, whatever the caller pins itself to later. `work`
  // does one piece of work and says whether there was one.
  void start(const std::function<bool()>& work);
  void stop();

  unsigned size() const override { return size_; }
  void summon(unsigned helpers) override;

 private:
  void run(const std::function<bool()>& work);

  const unsigned size_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable called_;
  unsigned calls_ = 0;              // not yet answered
  std::atomic<unsigned> awake_{0};  // or called
  std::atomic<bool> stopping_{false};
};

}  // namespace sluice
