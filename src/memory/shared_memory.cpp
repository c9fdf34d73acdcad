#include "memory/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"

namespace sluice {

SharedMemory::~SharedMemory() {
  if (data_ && !(keptFromChildren_ && birthplace_.inherited())) munmap(data_, size_);
}

SharedMemory SharedMemory::create(const char* label, uint64_t bytes, Access peers) {
  SharedMemory memory;
  memory.file_ = Fd::from([&] { return memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  const int fd = memory.file_.get();
  if (fd < 0 || ftruncate(fd, static_cast<off_t>(bytes)) != 0) {
    failSystem(fmt::format("create {} bytes of shared memory", bytes));
  }
  memory.map(memory.file_, bytes, Access::Write);
  const int seals =
      F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | (peers == Access::Read ? F_SEAL_FUTURE_WRITE : 0);
  if (fcntl(fd, F_ADD_SEALS, seals) != 0) failSystem("seal shared memory, which needs Linux 5.1");
  return memory;
}

SharedMemory SharedMemory::attach(const Fd& file, uint64_t bytes, Access access) {
  struct stat info {};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(file.get(), &info) != 0 ||
      static_cast<uint64_t>(info.st_size) < bytes) {
    fail(NIXL_ERR_BACKEND,
         "a peer's shared memory is missing or too short; if `ulimit -n` is used up, raise it");
  }
  SharedMemory memory;
  memory.map(file, bytes, access);
  memory.keepFromChildren();
  return memory;
}

void SharedMemory::map(const Fd& file, uint64_t bytes, Access access) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | (access == Access::Write ? PROT_WRITE : 0), MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) failSystem(fmt::format("map {} bytes of shared memory", bytes));
  data_ = static_cast<std::byte*>(data);
  size_ = bytes;
}

void SharedMemory::keepFromChildren() {
  keptFromChildren_ = madvise(data_, size_, MADV_DONTFORK) == 0;
}

void SharedMemory::makePrivate() const {
  [[maybe_unused]] void* same =
      mmap(data_, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file_.get(), 0);
}

void SharedMemory::discard(uint64_t offset, uint64_t bytes) const {
  madvise(data_ + offset, bytes, MADV_REMOVE);
}

void SharedMemory::swap(SharedMemory& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(file_, other.file_);
  std::swap(keptFromChildren_, other.keptFromChildren_);
  std::swap(birthplace_, other.birthplace_);
}

}  // namespace sluice
