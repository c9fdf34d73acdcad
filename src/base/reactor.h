#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "base/clock.h"
#include "base/event_fd.h"
#include "base/fd.h"
#include "base/sync.h"

namespace sluice {

// Lets one thread sleep on many descriptors. Any thread may add and remove them, and wake it.
class Reactor {
 public:
  using Handler = std::function<void()>;

  Reactor();

  // Edge-triggered: the handler must read until EAGAIN. It may run once more after unwatch().
  void watch(int fd, Handler handler);
  void unwatch(int fd);

  // Sleeps for at most `timeout` and runs the handlers that are due. Says whether there were any.
  bool dispatch(Duration timeout);
  void wake() const { wake_.signal(); }

 private:
  Fd epoll_;
  EventFd wake_;
  Mutex mutex_;
  std::unordered_map<int, std::shared_ptr<Handler>> handlers_;
};

}  // namespace sluice
