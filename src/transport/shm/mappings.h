// The allocations that the two ends of a link have shared with each other. Guarded by the link's lock.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "memory/allocation.h"
#include "memory/batch.h"
#include "transport/shm/socket.h"

namespace sluice::shm {

// A peer's allocation, mapped here.
struct Import {
  uint64_t id;
  uint64_t peerAddress;
  SharedMemory memory;

  // Null unless it holds the whole range.
  const std::byte* translate(uint64_t address, uint64_t len) const {
    return Range{peerAddress, memory.size(), 0}.covers({address, len, 0})
               ? memory.data() + (address - peerAddress)
               : nullptr;
  }
};

// The import that holds each group of a batch.
using Sources = std::vector<std::shared_ptr<const Import>>;

class Mappings {
 public:
  // Hands the peer the allocation at this address of ours, once. False if there is none or the socket is
  // full.
  bool share(uint64_t address, const Socket& socket);
  // The shared allocations that have been freed since the last call.
  std::vector<uint64_t> takeFreed();

  // Takes in what the peer's share() sent.
  void adopt(const Packet& packet);
  void drop(uint64_t id);
  // Nothing if a group's remote side is not mapped. A group that names its allocation needs that very one.
  std::optional<Sources> resolve(const Batch& batch) const;

 private:
  std::unordered_map<uint64_t, std::weak_ptr<Allocation>> exports_;  // by id
  std::map<uint64_t, std::shared_ptr<const Import>> imports_;        // by the peer's address
};

}  // namespace sluice::shm
