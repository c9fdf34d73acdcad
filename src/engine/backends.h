#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "base/sync.h"
#include "engine/handles.h"
#include "nixl_types.h"

namespace sluice {

using BackendInfo = std::pair<nixl_b_params_t, nixl_mem_list_t>;

// The back ends of one agent. There is one so far: the memory engine, which clients ask for as "UCX".
class Backends {
 public:
  static std::vector<std::string> plugins();
  static BackendInfo defaults(const std::string& type);

  Handle create(const std::string& type, const nixl_b_params_t& params);
  BackendInfo info(Handle backend) const;

  // Throws unless each of the handles is one of this agent's back ends.
  void requireOwn(std::span<const Handle> backends) const;
  // The memory engine's handle. Throws `otherwise` if it has not been created.
  Handle memoryEngine(nixl_status_t otherwise) const;
  // Throws unless a back end serves this type of memory.
  void requireMemory(nixl_mem_t type) const;

 private:
  mutable Mutex mutex_;
  nixl_b_params_t params_;
  std::atomic<Handle> memoryEngine_{0};
};

}  // namespace sluice
