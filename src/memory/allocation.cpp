#include "memory/allocation.h"

#include <sys/sysinfo.h>

#include <atomic>
#include <map>

#include "base/error.h"
#include "base/fork.h"
#include "memory/pages.h"

namespace sluice {
namespace {

std::atomic<uint64_t> lastId{0};

// Needs processMutex().
auto& byAddress() {
  static auto* const table = new std::map<uint64_t, std::weak_ptr<Allocation>>;
  return *table;
}

void shieldParent() {
  for (const auto& [address, weak] : byAddress()) {
    if (const auto allocation = weak.lock(); allocation && allocation->memory().file())
      allocation->memory().makePrivate();
  }
}

// The kernel charges shared memory only when it is touched, and then kills instead of refusing.
void requireRoom(uint64_t bytes) {
  struct sysinfo machine {};
  sysinfo(&machine);
  const uint64_t room = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (bytes > room) {
    fail(NIXL_ERR_BACKEND, "cannot allocate {} bytes: this machine has {} bytes of memory and swap", bytes,
         room);
  }
}

}  // namespace

Allocation::Allocation(SharedMemory memory) : memory_(std::move(memory)), id_(++lastId) {}

Allocation::~Allocation() {
  const std::lock_guard lock(processMutex());
  byAddress().erase(addressOf(memory_.data()));
}

std::shared_ptr<Allocation> Allocation::create(uint64_t bytes) {
  static std::once_flag hooked;
  std::call_once(hooked, runInChild, shieldParent);
  requireRoom(bytes);
  auto allocation = std::make_shared<Allocation>(
      SharedMemory::create("sluice-allocation", std::max<uint64_t>(bytes, 1), SharedMemory::Access::Read));
  const std::lock_guard lock(processMutex());
  byAddress()[addressOf(allocation->memory_.data())] = allocation;
  return allocation;
}

std::shared_ptr<Allocation> Allocation::containing(uint64_t addr, uint64_t len) {
  std::shared_ptr<Allocation> nearest;
  {
    const std::lock_guard lock(processMutex());
    const auto after = byAddress().upper_bound(addr);
    if (after != byAddress().begin()) nearest = std::prev(after)->second.lock();
  }
  // A forked child has the memory but not the file, so to its agents this is ordinary memory.
  if (!nearest || !nearest->memory_.file()) return nullptr;
  const uint64_t offset = addr - addressOf(nearest->memory_.data());
  return offset < nearest->memory_.size() && len <= nearest->memory_.size() - offset ? nearest : nullptr;
}

}  // namespace sluice
