#pragma once

#include <sys/epoll.h>

#include <functional>
#include <memory>
#include <unordered_map>

#include "base/clock.h"
#include "base/event_fd.h"
#include "base/fd.h"
#include "base/sync.h"

namespace sluice {

// Lets threads wait on many descriptors. Any thread may add and remove them, and wake a sleeper.
class Reactor {
 public:
  using Handler = std::function<void()>;

  using Interest = uint32_t;
  static constexpr Interest kArrivals = EPOLLIN | EPOLLET;  // the handler must read until EAGAIN
  // While these hold, the handler runs again and again, in turn with the others.
  static constexpr Interest kReadable = EPOLLIN;
  static constexpr Interest kWritable = EPOLLOUT;
  static constexpr Interest kOnceReadable = EPOLLIN | EPOLLONESHOT;
  static constexpr Interest kNothing = EPOLLONESHOT;  // errors cannot be masked, but then come only once
  static constexpr int kMostAtOnce = 64;

  Reactor();

  // The handler may run once more after unwatch(), and on any thread that dispatches.
  void watch(int fd, Handler handler, Interest interest = kArrivals);
  void change(int fd, Interest interest);
  void unwatch(int fd);

  // Sleeps for at most `timeout` and runs up to `most` handlers that are due. Says whether there were any.
  bool dispatch(Duration timeout, int most = kMostAtOnce);
  void dispatchUntil(Instant due);
  void wake() const { wake_.signal(); }
  // Readable while a handler is due, so that one reactor can watch another.
  int fd() const { return epoll_.get(); }

 private:
  void control(int operation, int fd, Interest interest);

  Fd epoll_;
  EventFd wake_;
  Mutex mutex_;
  std::unordered_map<int, std::shared_ptr<Handler>> handlers_;
};

}  // namespace sluice
