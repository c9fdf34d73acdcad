#include "fuzz/rig.h"

#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/limits.h"
#include "memory/pages.h"

// A sanitizer has a heap of its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier): GCC has no header for it
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace sluice::fuzz {
namespace {

constexpr uint64_t kSecondAddress = kRegionAddress + kRegionBytes;
constexpr uint64_t kGuardBytes = 64 * kKiB;  // a whole page of any size
constexpr uint64_t kMostHeapGrowth = 192 * kMiB;

// Bytes that nothing may touch. AddressSanitizer catches reads too, and the pattern what the kernel writes.
struct Guard {
  uint64_t address;
  uint64_t bytes;

  static const std::string& pattern() {
    static const std::string bytes(kGuardBytes, '\xa5');
    return bytes;
  }
  void raise() const {
    std::memcpy(pointerTo(address), pattern().data(), bytes);
    ASAN_POISON_MEMORY_REGION(pointerTo(address), bytes);
  }
  void check() const {
    ASAN_UNPOISON_MEMORY_REGION(pointerTo(address), bytes);
    expect(std::memcmp(pointerTo(address), pattern().data(), bytes) == 0, "only registered bytes change");
  }
};
// What lands further away than these faults.
constexpr Guard kBefore{kRegionAddress - 4 * kKiB, 4 * kKiB};
constexpr Guard kAfter{kSecondAddress + kSecondRegionBytes, 4 * kKiB};
constexpr Guard kRemoved{kSecondAddress, kSecondRegionBytes};

void mapArena() {
  void* wanted = pointerTo(kRegionAddress - kGuardBytes);
  static void* const arena = mmap(wanted, kRegionBytes + 2 * kGuardBytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  expect(arena == wanted, "the arena's address is free");
}

size_t heapBytes() {
  if (__sanitizer_get_current_allocated_bytes) return __sanitizer_get_current_allocated_bytes();
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

const Settings& settings() {
  static const Settings read;
  return read;
}

class Unread final : public Inbox {
 public:
  void deliver(std::string_view /*sender*/, std::string message) override {
    expect(message.size() <= kMaxNotificationBytes, "a notification is within its limit");
    bytes_ += 64 * costOf(message);  // so that a few are worth telling the sender of
  }
  uint64_t unreadBytes() const override { return bytes_; }

 private:
  uint64_t bytes_ = 0;
};

}  // namespace

std::array<Fd, 2> socketPair(int type) {
  return Fd::fromMany<2>([=](auto& fds) {
    expect(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, fds.data()) == 0, "no descriptors leak");
  });
}

class Rig::Counted final : public Transfer {
 public:
  using Transfer::Transfer;
  void finish(const Outcome& outcome) override {
    expect(!std::exchange(finished, true), "a transfer finishes once");
    expect(outcome.status <= NIXL_SUCCESS && outcome.status >= NIXL_ERR_NO_TELEMETRY, "a status is NIXL's");
  }

  bool finished = false;
};

Rig::Rig(PathSet paths)
    : host_{.identity = {1, "fuzzed", {}},
            .settings = settings(),
            .paths = {paths, "the input"},
            .regions = std::make_shared<OwnRegions>(),
            .inbox = std::make_shared<Unread>(),
            .reactor = reactor_,
            .crew = *this},
      heapAtStart_(heapBytes()) {
  mapArena();
  kBefore.raise();
  kAfter.raise();
  host_.regions->add(std::array{nixlBlobDesc(kRegionAddress, kRegionBytes, 0),
                                nixlBlobDesc(kSecondAddress, kSecondRegionBytes, 0)});
}

Rig::~Rig() {
  for (const auto& transfer : transfers_) expect(transfer->finished, "closing ends every transfer");
  kBefore.check();
  kAfter.check();
  if (removed_) kRemoved.check();
}

void Rig::actAsApplication(unsigned action, Input& input, Channel* channel) {
  if (action == kRemove) return removeSecondRegion();
  const uint8_t choice = input.byte();
  if (!channel) return;
  if (action == kStart) {
    channel->start(transfers_.emplace_back(newTransfer(choice)));
  } else if (action == kNotify) {
    const auto waiter = newTransfer(0);
    try {
      channel->notify(std::string(size_t{choice} * choice, 'n'), waiter);
      transfers_.push_back(waiter);
    } catch (const Error&) {
      expect(!waiter->finished, "a refused notification is not finished too");
    }
  } else if (!transfers_.empty()) {
    Counted& transfer = *transfers_[choice % transfers_.size()];
    if (action == kCancel) return channel->cancel(transfer);
    channel->health();
    channel->explain(transfer.op, *transfer.batch, transfer.route);
  }
}

// The shapes lie on both sides of the sizes at which a link changes its ways.
std::shared_ptr<Rig::Counted> Rig::newTransfer(uint8_t shape) const {
  struct Blocks {
    uint64_t count;
    uint64_t len;
  };
  constexpr std::array<Blocks, 8> kBlocks{{{1, 16},
                                           {4, 100},
                                           {3, 2000},
                                           {2, 16 * kKiB},
                                           {100, 8},
                                           {1100, 8},
                                           {32, 128 * kKiB},
                                           {1500, 8 * kKiB}}};
  const auto op = shape & 1 ? NIXL_WRITE : NIXL_READ;
  const auto [count, len] = kBlocks[shape >> 1 & 7];
  const bool twoGroups = shape & 16;
  const Origin origin{.device = 0, .stamp = 1, .allocation = shape & 32 ? 1U : 0U};

  auto batch = std::make_shared<Batch>();
  for (uint64_t i = 0; i < count; ++i) {
    if (i == 0 || (twoGroups && i == count / 2)) batch->beginGroup(origin, origin);
    // The first block ends where the second region does, so that an overrun or a removal shows.
    const uint64_t offset = i == 0 ? kRegionBytes + kSecondRegionBytes - len : i * len % (kRegionBytes - len);
    batch->append({kRegionAddress + offset, kRegionAddress + i % 2 * len, len - (twoGroups ? i % 2 : 0)});
  }
  return std::make_shared<Counted>(op, std::move(batch), 0);
}

void Rig::removeSecondRegion() {
  if (std::exchange(removed_, true)) return;
  host_.regions->remove(std::array{nixlBlobDesc(kSecondAddress, kSecondRegionBytes, 0)});
  kRemoved.raise();
}

void Rig::checkHeap() const {
  expect(heapBytes() < heapAtStart_ + kMostHeapGrowth, "a few bytes from a peer cannot claim much memory");
}

}  // namespace sluice::fuzz
