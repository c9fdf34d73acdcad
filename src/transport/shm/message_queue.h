// A one-way queue of short messages in shared memory. Each end is used under its link's lock, except for the
// calls marked as peeks.
//
// A message starts on a cache line with a word that announces it, so a short one crosses between cores in one
// transfer. The producer clears the word after each message before it announces that message.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "transport/shm/layout.h"

namespace sluice::shm {

class QueueEnd {
 protected:
  static constexpr size_t kWordBytes = sizeof(uint64_t);

  explicit QueueEnd(QueueMemory& memory) : memory_(memory) {}

  std::byte* at(uint64_t position) const { return &memory_.bytes[position % kQueueBytes]; }
  // The payload's size << 8 | MessageType, or 0 for no message yet.
  std::atomic_ref<uint64_t> wordAt(uint64_t position) const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(at(position)));
  }
  static uint64_t footprint(uint64_t payload) {
    return (kWordBytes + payload + kLineBytes - 1) & ~(kLineBytes - 1);
  }
  static uint64_t untilWrap(uint64_t position) { return kQueueBytes - position % kQueueBytes; }

  QueueMemory& memory_;
};

class QueueWriter : QueueEnd {
 public:
  explicit QueueWriter(QueueMemory& memory) : QueueEnd(memory) {}

  // Room for a payload of at most kMaxPayload, or null. After null the reader says when it has made room.
  std::byte* reserve(size_t payload) {
    const uint64_t padding = footprint(payload) > untilWrap(position_) ? untilWrap(position_) : 0;
    const uint64_t end = position_ + padding + footprint(payload) + kLineBytes;
    if (!fits(end)) {
      consumed_ = memory_.consumed.load();
      if (!fits(end)) {
        memory_.starved = 1;
        return nullptr;
      }
    }
    if (padding != 0) publish(MessageType::Padding, padding - kWordBytes);
    return at(position_) + kWordBytes;
  }

  void publish(MessageType type, size_t payload) {
    const uint64_t next = position_ + footprint(payload);
    wordAt(next).store(0, std::memory_order_relaxed);
    wordAt(position_).store(payload << 8 | static_cast<uint8_t>(type), std::memory_order_release);
    position_ = next;
    // The reader last saw these lines a lap ago. Owning them now takes that off the next message's time.
    for (uint64_t line = 1; line <= 2; ++line) __builtin_prefetch(at(next + line * kLineBytes), 1);
  }

  // A peek: whether a reserve() that failed is worth another try.
  bool readerMoved() const { return memory_.consumed.load() != consumed_.load(std::memory_order_relaxed); }

 private:
  bool fits(uint64_t end) const { return end - consumed_.load(std::memory_order_relaxed) <= kQueueBytes; }

  uint64_t position_ = 0;
  std::atomic<uint64_t> consumed_{0};
};

class QueueReader : QueueEnd {
 public:
  struct Message {
    MessageType type;
    std::string_view payload;  // still shared: copy out what must not change after a check
  };

  explicit QueueReader(QueueMemory& memory) : QueueEnd(memory) {}

  // A peek.
  bool ready() const { return wordAt(position_.load(std::memory_order_relaxed)).load() != 0; }

  std::optional<Message> front() const {
    const uint64_t position = position_.load(std::memory_order_relaxed);
    const uint64_t word = wordAt(position).load(std::memory_order_acquire);
    if (word == 0) return std::nullopt;
    const uint64_t payload = word >> 8;
    if (footprint(payload) > untilWrap(position)) fail(NIXL_ERR_MISMATCH, "a message overruns the queue");
    __builtin_prefetch(at(position + kLineBytes));
    __builtin_prefetch(at(position + footprint(payload)));
    return Message{static_cast<MessageType>(word & 0xff),
                   {reinterpret_cast<char*>(at(position)) + kWordBytes, payload}};
  }

  void pop(const Message& message) {
    const uint64_t next = position_.load(std::memory_order_relaxed) + footprint(message.payload.size());
    position_.store(next, std::memory_order_relaxed);
    memory_.consumed.store(next, std::memory_order_release);
  }

  // Whether the writer waits for the room that pop() made. Needs a full fence after the last pop().
  bool takeStarved() {
    return memory_.starved.load(std::memory_order_relaxed) != 0 && memory_.starved.exchange(0) != 0;
  }

 private:
  std::atomic<uint64_t> position_{0};
};

}  // namespace sluice::shm
