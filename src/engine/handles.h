#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/sync.h"

namespace sluice {

// A number that is used once in a process, so a released or foreign handle is always recognised. The C++ API
// passes it as a pointer, so it looks like an aligned one.
using Handle = uint64_t;

inline Handle newHandle() {
  static std::atomic<Handle> last{0x10000};
  return last.fetch_add(16, std::memory_order_relaxed);
}

template <class T>
class HandleTable {
 public:
  explicit HandleTable(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<T> object) {
    const Handle handle = newHandle();
    const std::lock_guard lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  std::shared_ptr<T> get(Handle handle) const {
    const std::lock_guard lock(mutex_);
    return find(handle)->second;
  }

  std::shared_ptr<T> remove(Handle handle) {
    const std::lock_guard lock(mutex_);
    return std::move(objects_.extract(find(handle)).mapped());
  }

  std::vector<std::shared_ptr<T>> all() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<T>> objects;
    for (const auto& [handle, object] : objects_) objects.push_back(object);
    return objects;
  }

 private:
  auto find(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) {
      fail(NIXL_ERR_INVALID_PARAM, "the {} handle {}", kind_,
           handle == 0 ? "is null" : "was released, or belongs to another agent");
    }
    return found;
  }

  const char* kind_;
  mutable Mutex mutex_;
  std::unordered_map<Handle, std::shared_ptr<T>> objects_;
};

}  // namespace sluice
