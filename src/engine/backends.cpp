#include "engine/backends.h"

#include "base/settings.h"
#include "base/text.h"

namespace sluice {
namespace {

constexpr std::string_view kMemoryEngine = "UCX";

void requireKnown(const std::string& type) {
  if (type == kMemoryEngine) return;
  for (const char* planned : {"POSIX", "OBJ", "GDS", "GDS_MT", "LIBFABRIC"}) {
    if (type == planned)
      fail(NIXL_ERR_NOT_SUPPORTED, "this version has no {} back end, only {}", type, kMemoryEngine);
  }
  fail(NIXL_ERR_NOT_FOUND, "there is no back end named {}: use {}", inQuotes(type), kMemoryEngine);
}

// None of them changes what the engine does, but a value that NIXL refuses is a mistake worth hearing of.
void checkParams(const nixl_b_params_t& params) {
  for (const auto& [key, value] : params) {
    if (key == "num_workers" || key == "num_threads" || key == "split_batch_size" ||
        key == "ucx_num_device_channels") {
      parseNumber(key, value, 0, UINT32_MAX);
    } else if (key == "ucx_ep_close_force") {
      parseFlag(key, value);
    } else if (key == "ucx_error_handling_mode" && folded(value) != "peer" && folded(value) != "none") {
      fail(NIXL_ERR_BACKEND, "{} is {}: use peer or none", key, inQuotes(value));
    }
  }
}

}  // namespace

std::vector<std::string> Backends::plugins() {
  return {std::string(kMemoryEngine)};
}

BackendInfo Backends::defaults(const std::string& type) {
  requireKnown(type);
  return {{{"ucx_devices", ""}, {"num_workers", "1"}, {"ucx_error_handling_mode", "peer"}}, {DRAM_SEG}};
}

Handle Backends::create(const std::string& type, const nixl_b_params_t& params) {
  requireKnown(type);
  const std::lock_guard lock(mutex_);
  if (memoryEngine_ != 0) fail(NIXL_ERR_INVALID_PARAM, "this agent already has a {} back end", type);
  try {
    checkParams(params);
  } catch (const Error& error) {
    fail(NIXL_ERR_BACKEND, "cannot create the {} back end: {}", type, error.what());
  }
  params_ = params;
  return memoryEngine_ = newHandle();
}

BackendInfo Backends::info(Handle backend) const {
  requireOwn({&backend, 1});
  const std::lock_guard lock(mutex_);
  return {params_, defaults(std::string(kMemoryEngine)).second};
}

void Backends::requireOwn(std::span<const Handle> backends) const {
  for (const Handle backend : backends) {
    if (backend == 0 || backend != memoryEngine_) {
      fail(NIXL_ERR_INVALID_PARAM, "a back-end handle is null or belongs to another agent");
    }
  }
}

Handle Backends::memoryEngine(nixl_status_t otherwise) const {
  if (const Handle handle = memoryEngine_) return handle;
  fail(otherwise, "this agent has no back end for that: create {} first", kMemoryEngine);
}

void Backends::requireMemory(nixl_mem_t type) const {
  memoryEngine(NIXL_ERR_NOT_FOUND);
  if (type == DRAM_SEG) return;
  if (type == VRAM_SEG) fail(NIXL_ERR_NOT_SUPPORTED, "this version cannot move GPU memory, only DRAM");
  fail(NIXL_ERR_NOT_FOUND, "no back end of this agent serves {}", nixlEnumStrings::memTypeStr(type));
}

}  // namespace sluice
