#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/fd.h"

namespace sluice {

// A mapping of a nameless memory file, so that nothing is left once its last user is gone.
class SharedMemory {
 public:
  enum class Access { Read, Write };

  SharedMemory() = default;
  SharedMemory(SharedMemory&& other) noexcept { swap(other); }
  SharedMemory& operator=(SharedMemory other) noexcept {
    swap(other);
    return *this;
  }
  ~SharedMemory();

  // Zeroed and writable here; `peers` is what those who get the descriptor can do.
  static SharedMemory create(const char* label, uint64_t bytes, Access peers);
  // Maps a peer's file, having checked that it can never be shorter than `bytes`. A forked child does not get
  // the mapping.
  static SharedMemory attach(const Fd& file, uint64_t bytes, Access access);

  std::byte* data() const { return data_; }
  uint64_t size() const { return size_; }
  const Fd& file() const { return file_; }
  void closeFile() { file_ = {}; }

  void keepFromChildren();
  // From now on, what this process writes stays in this process. Needs the file.
  void makePrivate() const;
  // Frees these pages for everyone; they read as zeros afterwards.
  void discard(uint64_t offset, uint64_t bytes) const;

 private:
  void map(const Fd& file, uint64_t bytes, Access access);
  void swap(SharedMemory& other) noexcept;

  std::byte* data_ = nullptr;
  uint64_t size_ = 0;
  Fd file_;
  bool keptFromChildren_ = false;
  Birthplace birthplace_;
};

}  // namespace sluice
