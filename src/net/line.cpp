#include "net/line.h"

#include "base/limits.h"

namespace sluice {

Line::~Line() {
  if (reactor_) reactor_->unwatch(socket_.fd());
}

void Line::wakes(Reactor& reactor) {
  reactor.watch(
      socket_.fd(), [] {}, Reactor::kArrivals | Reactor::kWritable);
  reactor_ = &reactor;
}

void Line::send(std::string_view bytes) {
  out_ += bytes;
  lastActive_ = Clock::now();
  flush();
}

bool Line::flush() {
  while (sent_ < out_.size()) {
    const size_t sent = socket_.send(std::string_view(out_).substr(sent_));
    if (sent == 0) return false;
    sent_ += sent;
    lastActive_ = Clock::now();
  }
  std::string().swap(out_);
  sent_ = 0;
  return true;
}

std::optional<std::string> Line::take(size_t count) {
  flush();
  // It grows with what arrives, not with what the other side announces.
  for (std::array<char, 64 * kKiB> part; in_.size() < count;) {
    const size_t got = socket_.receive(
        std::as_writable_bytes(std::span(part.data(), std::min(part.size(), count - in_.size()))));
    if (got == 0) return std::nullopt;
    in_.append(part.data(), got);
    lastActive_ = Clock::now();
  }
  return std::exchange(in_, {});
}

}  // namespace sluice
