// What the links of one agent share. The kernel's lists of ready streams are their queue of work, so a look
// for work costs the same for any number of peers, and each has its turn.
#pragma once

#include <atomic>

#include "base/reactor.h"
#include "transport/tcp/parcel.h"
#include "transport/transport.h"

namespace sluice::tcp {

class Switchboard {
 public:
  explicit Switchboard(const Host& agent) : host(agent) {}

  // As in Transport.
  bool progress(Effort effort);
  bool hasWork() const { return rung_; }
  void attend(Attention events);
  Duration answerTime() const;
  void tick();

  // For a stream that was read and not answered. Left to the kernel, sending the acknowledgement would delay
  // the reader of a notification, so it goes out once there is nothing else to do.
  void acknowledgeLater(const std::shared_ptr<const TcpSocket>& socket);

  const Host& host;
  Reactor control;
  Reactor bulk;
  Pool<Buffer> buffers;
  Pool<Pipe> pipes;
  std::atomic<bool> maySplice{true};             // after a failure, not until the next tick
  std::atomic<const void*> lastServed{nullptr};  // the link of the latest chunk
  std::atomic<size_t> streams{0};                // with none, a look for work needs no system call

 private:
  // Wakes the progress thread, once, for the streams of a reactor.
  class Bell {
   public:
    Bell(Reactor& sleeper, const Reactor& streams, std::atomic<bool>& rung);
    ~Bell() { sleeper_.unwatch(fd_); }
    void arm(bool armed);

   private:
    Reactor& sleeper_;
    const int fd_;
    std::atomic<bool> armed_{true};
  };

  void noteIdleLook();

  Mutex mutex_;
  std::weak_ptr<const TcpSocket> unacknowledged_;
  std::atomic<int> idleLooksToAcknowledge_{0};
  std::atomic<bool> conversing_{false};  // the latest work was on a control stream
  std::atomic<bool> rung_{false};
  std::atomic<unsigned> looks_{0};
  Bell controlBell_{host.reactor, control, rung_};
  Bell bulkBell_{host.reactor, bulk, rung_};
};

}  // namespace sluice::tcp
