// What Sluice asks of the kernel about ranges of ordinary memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice {

uint64_t pageSize();

// False if part of the range is not in this process's address space.
bool isMapped(uint64_t addr, uint64_t len);

// For a large array that is about to be filled: most of that time would go to page faults.
void preferHugePages(const void* data, size_t bytes);

inline std::byte* pointerTo(uint64_t addr) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): descriptors hold integers
  return reinterpret_cast<std::byte*>(addr);
}
inline uint64_t addressOf(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

}  // namespace sluice
