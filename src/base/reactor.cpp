#include "base/reactor.h"

#include <poll.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"

namespace sluice {

Reactor::Reactor() : epoll_(Fd::from([] { return epoll_create1(EPOLL_CLOEXEC); })) {
  if (!epoll_) failSystem("create an epoll descriptor");
  watch(wake_.get(), [this] { wake_.reset(); });
}

void Reactor::control(int operation, int fd, Interest interest) {
  epoll_event event{.events = interest, .data = {.fd = fd}};
  if (epoll_ctl(epoll_.get(), operation, fd, &event) != 0) failSystem("watch a connection");
}

void Reactor::watch(int fd, Handler handler, Interest interest) {
  const std::lock_guard lock(mutex_);
  control(EPOLL_CTL_ADD, fd, interest);
  handlers_[fd] = std::make_shared<Handler>(std::move(handler));
}

void Reactor::change(int fd, Interest interest) {
  control(EPOLL_CTL_MOD, fd, interest);
}

void Reactor::unwatch(int fd) {
  const std::lock_guard lock(mutex_);
  if (handlers_.erase(fd) != 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Reactor::dispatchUntil(Instant due) {
  const Instant now = Clock::now();
  dispatch(std::clamp<Instant>(due, now, now + 1h) - now);
}

bool Reactor::dispatch(Duration timeout, int most) {
  // epoll_wait counts whole milliseconds, and epoll_pwait2 needs Linux 5.11.
  if (timeout > 0ns && timeout < 1ms) {
    pollfd self{.fd = epoll_.get(), .events = POLLIN, .revents = 0};
    const timespec brief{.tv_sec = 0, .tv_nsec = timeout.count()};
    if (ppoll(&self, 1, &brief, nullptr) <= 0) return false;
    timeout = 0ns;
  }
  std::array<epoll_event, kMostAtOnce> events;
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(std::max<Duration>(timeout, 0ns));
  const int count = epoll_wait(epoll_.get(), events.data(), most, static_cast<int>(milliseconds.count()));
  for (int i = 0; i < count; ++i) {
    std::shared_ptr<Handler> handler;
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = handlers_.find(events[i].data.fd); found != handlers_.end())
        handler = found->second;
    }
    try {
      if (handler) (*handler)();
    } catch (const std::exception& failure) {  // the other events would never come again
      log(Level::Error, "cannot serve a connection: {}", failure.what());
    }
  }
  return count > 0;
}

}  // namespace sluice
