#include "memory/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "base/limits.h"

namespace sluice {

uint64_t pageSize() {
  static const auto size = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  return size;
}

bool isMapped(uint64_t addr, uint64_t len) {
  // MS_ASYNC does nothing on Linux but report holes.
  const uint64_t offset = addr % pageSize();
  if (len > INT64_MAX) return false;
  return len == 0 || msync(pointerTo(addr - offset), len + offset, MS_ASYNC) == 0 || errno != ENOMEM;
}

void preferHugePages(const void* data, size_t bytes) {
  if (bytes < 4 * kMiB) return;
  const uint64_t skipped = -addressOf(data) % pageSize();
  madvise(pointerTo(addressOf(data) + skipped), (bytes - skipped) / pageSize() * pageSize(), MADV_HUGEPAGE);
}

}  // namespace sluice
