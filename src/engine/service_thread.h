#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "discovery/service.h"

namespace sluice {

// Runs a metadata service, and hands it the calls of other threads in their order.
class ServiceThread {
 public:
  using Task = std::function<void(Service&)>;

  // `stopping` is the flag of the service's context.
  ServiceThread(std::unique_ptr<Service> service, std::atomic<bool>& stopping)
      : service_(std::move(service)), stopping_(stopping) {}
  ~ServiceThread() { stop(); }

  const Service& service() const { return *service_; }
  // The first of these starts the thread.
  void post(Task task);
  bool started() const { return running_; }

  // Ending takes three steps, so that several services share one wait.
  void leave();
  void awaitLeft(Instant deadline);
  void stop();

 private:
  void run();

  const std::unique_ptr<Service> service_;
  std::atomic<bool>& stopping_;
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Task> tasks_;
  bool leaving_ = false;
  std::atomic<bool> running_{false};
};

}  // namespace sluice
