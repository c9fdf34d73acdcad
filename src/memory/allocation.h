#pragma once

#include <cstdint>
#include <memory>

#include "memory/shared_memory.h"

namespace sluice {

// The memory behind sluice::allocate. Peers on this host map it read-only.
class Allocation {
 public:
  static std::shared_ptr<Allocation> create(uint64_t bytes);
  // The allocation that holds this whole range, if any.
  static std::shared_ptr<Allocation> containing(uint64_t addr, uint64_t len);

  explicit Allocation(SharedMemory memory);
  ~Allocation();

  uint64_t id() const { return id_; }  // never 0, and never used again in this process
  const SharedMemory& memory() const { return memory_; }

 private:
  SharedMemory memory_;
  uint64_t id_;
};

}  // namespace sluice
