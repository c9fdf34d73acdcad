#pragma once

#include <sys/eventfd.h>

#include "base/error.h"
#include "base/fd.h"

namespace sluice {

// A descriptor that is readable from signal() until reset().
class EventFd {
 public:
  EventFd() : fd_(Fd::from([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
    if (!fd_) failSystem("create an event descriptor");
  }

  int get() const { return fd_.get(); }
  void signal() const { eventfd_write(get(), 1); }
  void reset() const {
    eventfd_t count = 0;
    eventfd_read(get(), &count);
  }

 private:
  Fd fd_;
};

}  // namespace sluice
