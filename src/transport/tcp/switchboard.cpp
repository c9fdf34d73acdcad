#include "transport/tcp/switchboard.h"

namespace sluice::tcp {
namespace {

constexpr int kControlStreamsAtOnce = 4;
constexpr unsigned kControlTurnsPerChunk = 4;  // when both kinds have work

}  // namespace

Switchboard::Bell::Bell(Reactor& sleeper, const Reactor& streams, std::atomic<bool>& rung)
    : sleeper_(sleeper), fd_(streams.fd()) {
  sleeper_.watch(
      fd_,
      [this, &rung] {
        armed_ = false;
        rung = true;
      },
      Reactor::kOnceReadable);
}

void Switchboard::Bell::arm(bool armed) {
  if (armed_.exchange(armed) != armed)
    sleeper_.change(fd_, armed ? Reactor::kOnceReadable : Reactor::kNothing);
}

bool Switchboard::progress(Effort effort) {
  if (rung_.load(std::memory_order_relaxed)) rung_ = false;
  if (streams.load(std::memory_order_relaxed) == 0) return false;
  const bool worked = control.dispatch(0s, kControlStreamsAtOnce);
  worked ? conversing_.store(true, std::memory_order_relaxed) : noteIdleLook();
  if (effort != Effort::Copies || (worked && ++looks_ % kControlTurnsPerChunk != 0)) return worked;
  if (!bulk.dispatch(0s, 1)) return worked;
  conversing_.store(false, std::memory_order_relaxed);
  return true;
}

// Between the chunks of a large request a few microseconds do not matter, and others may need the core.
Duration Switchboard::answerTime() const {
  return streams > 0 && conversing_.load(std::memory_order_relaxed) ? 20us : kLocalAnswerTime;
}

void Switchboard::acknowledgeLater(const std::shared_ptr<const TcpSocket>& socket) {
  const std::lock_guard lock(mutex_);
  const auto earlier = std::exchange(unacknowledged_, socket).lock();
  if (earlier && earlier != socket) earlier->acknowledge();
  idleLooksToAcknowledge_ = 2;  // the first is that of the call which took the notification
}

void Switchboard::noteIdleLook() {
  if (idleLooksToAcknowledge_.load(std::memory_order_relaxed) <= 0 || --idleLooksToAcknowledge_ > 0) return;
  const std::lock_guard lock(mutex_);
  if (const auto socket = std::exchange(unacknowledged_, {}).lock()) socket->acknowledge();
}

void Switchboard::attend(Attention events) {
  // An agent with no streams leaves them armed, which spares its shared-memory paths the system calls.
  const bool unused = streams == 0;
  controlBell_.arm(unused || events != 0);
  bulkBell_.arm(unused || (events & kReplies));
}

void Switchboard::tick() {
  maySplice = true;
  buffers.trim();
  pipes.trim();
}

}  // namespace sluice::tcp
