#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "net/tcp_socket.h"
#include "transport/tcp/pool.h"
#include "transport/tcp/wire.h"

namespace sluice::tcp {

struct alignas(64) Buffer : std::array<std::byte, kMaxFrameBytes + sizeof(FrameHead)> {};

struct Frame {
  FrameType type;
  std::string_view payload;
};

// Cuts what a stream receives into frames.
class FrameReader {
 public:
  explicit FrameReader(Pool<Buffer>& pool) : pool_(pool) {}

  // One read, of many small frames or up to the end of a large one. Call only when front() gives nothing.
  size_t fill(const TcpSocket& socket);
  // Both give only whole frames, and throw for one that is too long.
  std::optional<Frame> front() const { return frameAt(begin_); }
  std::optional<Frame> after(const Frame& frame) const;
  void pop(const Frame& frame);

 private:
  std::optional<FrameHead> headAt(size_t at) const;
  std::optional<Frame> frameAt(size_t at) const;

  Pool<Buffer>& pool_;
  std::unique_ptr<Buffer> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace sluice::tcp
