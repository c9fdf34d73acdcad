#include "transport/tcp/frame_reader.h"

#include <cstring>

namespace sluice::tcp {
namespace {

constexpr size_t kSmallRead = 64 * kKiB;

}  // namespace

std::optional<FrameHead> FrameReader::headAt(size_t at) const {
  FrameHead head{};
  if (end_ - at < sizeof head) return std::nullopt;
  std::memcpy(&head, buffer_->data() + at, sizeof head);
  if (head.bytes > kMaxFrameBytes - sizeof head) fail(NIXL_ERR_MISMATCH, "a frame is too long");
  return head;
}

size_t FrameReader::fill(const TcpSocket& socket) {
  if (!buffer_) buffer_ = pool_.take();
  if (begin_ != 0) std::memmove(buffer_->data(), buffer_->data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  // With the next frame's head, but not more, which would have to be moved.
  const auto known = headAt(0);
  const size_t limit = std::max(kSmallRead, known ? known->bytes + 2 * sizeof(FrameHead) : 0);
  const size_t got = socket.receive({buffer_->data() + end_, limit - end_});
  end_ += got;
  if (end_ == 0) pool_.giveBack(std::move(buffer_));
  return got;
}

std::optional<Frame> FrameReader::frameAt(size_t at) const {
  const auto known = headAt(at);
  if (!known || end_ - at < sizeof(FrameHead) + known->bytes) return std::nullopt;
  return Frame{known->type,
               {reinterpret_cast<const char*>(buffer_->data()) + at + sizeof(FrameHead), known->bytes}};
}

std::optional<Frame> FrameReader::after(const Frame& frame) const {
  return frameAt(frame.payload.end() - reinterpret_cast<const char*>(buffer_->data()));
}

void FrameReader::pop(const Frame& frame) {
  begin_ += sizeof(FrameHead) + frame.payload.size();
  if (begin_ < end_) return;
  begin_ = end_ = 0;
  pool_.giveBack(std::move(buffer_));
}

}  // namespace sluice::tcp
