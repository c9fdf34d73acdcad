#include "engine/service_thread.h"

#include "base/log.h"
#include "base/thread.h"

namespace sluice {

void ServiceThread::post(Task task) {
  const std::lock_guard lock(mutex_);
  if (leaving_) return;
  tasks_.push_back(std::move(task));
  if (!running_) thread_ = startThread("sluice-metadata", [this] { run(); });
  running_ = true;
  service_->wake();
}

void ServiceThread::leave() {
  const std::lock_guard lock(mutex_);
  leaving_ = true;
  tasks_.emplace_back(&Service::leave);
  service_->wake();
}

void ServiceThread::awaitLeft(Instant deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return !running_; });
}

void ServiceThread::stop() {
  stopping_ = true;
  service_->wake();
  if (thread_.joinable()) thread_.join();
}

void ServiceThread::run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const std::vector<Task> tasks = std::exchange(tasks_, {});
    lock.unlock();
    Service::Status status{Clock::now() + 1s, false};
    try {
      for (const Task& task : tasks) task(*service_);
      status = service_->work();
    } catch (const std::exception& failure) {
      log(Level::Error, "a metadata service carries on after: {}", failure.what());
    }
    lock.lock();
    // Its work may have used up the wake() that came with these.
    if (!tasks_.empty() || stopping_) continue;
    if (leaving_ && !status.sending) break;
    lock.unlock();
    service_->sleepUntil(status.due);
    lock.lock();
  }
  running_ = false;
  changed_.notify_all();
}

}  // namespace sluice
