#include "transport/shm/mappings.h"

#include "base/codec.h"
#include "base/log.h"
#include "memory/pages.h"

namespace sluice::shm {
namespace {

struct Share {
  uint64_t id;
  uint64_t address;
  uint64_t bytes;
};

}  // namespace

bool Mappings::share(uint64_t address, const Socket& socket) {
  const auto allocation = Allocation::containing(address, 1);
  if (!allocation) return false;
  if (exports_.contains(allocation->id())) return true;
  const SharedMemory& memory = allocation->memory();
  if (!socket.send(bytesOf(Share{allocation->id(), addressOf(memory.data()), memory.size()}),
                   {memory.file().get()})) {
    return false;
  }
  exports_[allocation->id()] = allocation;
  return true;
}

std::vector<uint64_t> Mappings::takeFreed() {
  std::vector<uint64_t> freed;
  for (const auto& [id, allocation] : exports_) {
    if (allocation.expired()) freed.push_back(id);
  }
  for (const uint64_t id : freed) exports_.erase(id);
  return freed;
}

void Mappings::adopt(const Packet& packet) {
  const auto share = Reader(packet.bytes, "a shared allocation").get<Share>();
  // Whatever was at these addresses has been freed, though word of that may still be on its way.
  for (auto older = imports_.lower_bound(share.address + share.bytes); older != imports_.begin();) {
    const Import& import = *(--older)->second;
    if (import.peerAddress + import.memory.size() <= share.address) break;
    older = imports_.erase(older);
  }
  try {
    imports_[share.address] = std::make_shared<const Import>(
        Import{share.id, share.address,
               SharedMemory::attach(packet.files[0], share.bytes, SharedMemory::Access::Read)});
  } catch (const Error& error) {
    log(Level::Warn, "a peer's allocation will move through the ring: {}", error.what());
  }
}

void Mappings::drop(uint64_t id) {
  std::erase_if(imports_, [&](const auto& entry) { return entry.second->id == id; });
}

std::optional<Sources> Mappings::resolve(const Batch& batch) const {
  Sources sources;
  sources.reserve(batch.groups().size());
  for (const Group& group : batch.groups()) {
    const Segment& first = batch.firstOf(sources.size());
    const auto after = imports_.upper_bound(first.remote);
    if (after == imports_.begin()) return std::nullopt;
    const auto& import = std::prev(after)->second;
    if (!import->translate(first.remote, first.len)) return std::nullopt;
    if (group.remote.allocation != 0 && group.remote.allocation != import->id) return std::nullopt;
    sources.push_back(import);
  }
  return sources;
}

}  // namespace sluice::shm
