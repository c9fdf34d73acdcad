#include "engine/backends.h"

#include <fmt/format.h>

#include "base/module.h"
#include "storage/posix/posix_store.h"

namespace sluice {
namespace {

struct Kind {
  const char* name;
  nixl_mem_t target;
  storage::CreateStore createStore;  // if it is a store and built in
  const char* module;                // if it is a store in a module
  BackendInfo (*defaults)();
};

constexpr size_t kMemoryEngine = 0;
constexpr std::array<Kind, 3> kKinds{{
    {"UCX", DRAM_SEG, nullptr, nullptr,
     []() -> BackendInfo {
       return {{{"ucx_devices", ""}, {"num_workers", "1"}, {"ucx_error_handling_mode", "peer"}}, {DRAM_SEG}};
     }},
    {"POSIX", FILE_SEG, storage::posix::createStore, nullptr,
     []() -> BackendInfo {
       return {storage::posix::defaultParams(), {FILE_SEG, DRAM_SEG}};
     }},
    {"OBJ", OBJ_SEG, nullptr, "s3",
     []() -> BackendInfo {
       return {{}, {DRAM_SEG, OBJ_SEG}};
     }},
}};

size_t kindNamed(const std::string& type) {
  for (size_t kind = 0; kind < kKinds.size(); ++kind) {
    if (type == kKinds[kind].name) return kind;
  }
  const auto known = fmt::format("{}", fmt::join(Backends::plugins(), ", "));
  for (const char* planned : {"GDS", "GDS_MT", "LIBFABRIC"}) {
    if (type == planned)
      fail(NIXL_ERR_NOT_SUPPORTED, "this version has no {} back end, only {}", type, known);
  }
  fail(NIXL_ERR_NOT_FOUND, "there is no back end named {}: use one of {}", inQuotes(type), known);
}

// None of them changes what the engine does, but a value that NIXL refuses is a mistake worth hearing of.
void checkMemoryParams(const Params& params) {
  for (const char* key : {"num_workers", "num_threads", "split_batch_size", "ucx_num_device_channels"})
    params.count(key, UINT32_MAX);
  params.flag("ucx_ep_close_force");
  params.either("ucx_error_handling_mode", "peer", "none");
}

}  // namespace

std::vector<std::string> Backends::plugins() {
  std::vector<std::string> names;
  for (const Kind& kind : kKinds) {
    if (!kind.module || hasModule(kind.module)) names.emplace_back(kind.name);
  }
  return names;
}

BackendInfo Backends::defaults(const std::string& type) {
  return kKinds[kindNamed(type)].defaults();
}

Handle Backends::create(const std::string& type, const nixl_b_params_t& params) {
  const size_t number = kindNamed(type);
  const Kind& kind = kKinds[number];
  if (number != kMemoryEngine) expectLongWork();
  const std::lock_guard lock(creating_);
  if (shutDown_) fail(NIXL_ERR_NOT_ALLOWED, "the agent was shut down, as the process is exiting");
  if (created_[number]) fail(NIXL_ERR_INVALID_PARAM, "this agent already has a {} back end", type);
  Backend backend{newHandle(), params, nullptr, nullptr};
  try {
    const Params given(params);
    if (number == kMemoryEngine) {
      checkMemoryParams(given);
    } else {
      const auto createStore =
          kind.module ? reinterpret_cast<storage::CreateStore>(loadModule(kind.module, storage::kCreateStore))
                      : kind.createStore;
      std::unique_ptr<storage::Store> store(
          createStore({given, host_.settings, host_.crew, options_.spin, options_.stallTimeout}));
      backend.storage =
          std::make_shared<Storage>(host_, kind.module ? kind.module : "file", std::move(store));
      backend.peer = std::make_shared<Peer>(host_.identity.name, 0, backend.storage, backend.storage.get());
    }
  } catch (const Error& error) {
    fail(NIXL_ERR_BACKEND, "cannot create the {} back end: {}", type, error.what());
  }
  created_[number] = &(backends_[number] = std::move(backend));
  return backends_[number].handle;
}

size_t Backends::kindOf(Handle backend) const {
  for (size_t kind = 0; kind < kKindCount; ++kind) {
    if (const Backend* created = created_[kind]; created && created->handle == backend) return kind;
  }
  fail(NIXL_ERR_INVALID_PARAM, "a back-end handle is null or belongs to another agent");
}

BackendInfo Backends::info(Handle backend) const {
  return {get(backend).params, kKinds[kindOf(backend)].defaults().second};
}

void Backends::requireOwn(std::span<const Handle> backends) const {
  for (const Handle backend : backends) kindOf(backend);
}

Handle Backends::memoryEngine(nixl_status_t otherwise) const {
  if (const Backend* engine = created_[kMemoryEngine]) return engine->handle;
  fail(otherwise, "this agent has no back end for that: create {} first", kKinds[kMemoryEngine].name);
}

const Backends::Backend* Backends::storeOf(nixl_mem_t type) const {
  if (type == DRAM_SEG) {
    if (std::none_of(created_.begin(), created_.end(), std::identity())) memoryEngine(NIXL_ERR_NOT_FOUND);
    return nullptr;
  }
  for (size_t kind = 0; kind < kKindCount; ++kind) {
    if (type != kKinds[kind].target) continue;
    if (const Backend* created = created_[kind]) return created;
    fail(NIXL_ERR_NOT_FOUND, "no back end of this agent serves {}: create {} first",
         nixlEnumStrings::memTypeStr(type), kKinds[kind].name);
  }
  if (type == VRAM_SEG) fail(NIXL_ERR_NOT_SUPPORTED, "this version cannot move GPU memory, only DRAM");
  fail(NIXL_ERR_NOT_FOUND, "no back end serves {}; a block device is a FILE of the POSIX back end",
       nixlEnumStrings::memTypeStr(type));
}

Handle Backends::handleFor(const Peer& peer) const {
  for (const Backend* created : created_) {
    if (created && created->peer.get() == &peer) return created->handle;
  }
  return memoryEngine(NIXL_ERR_BACKEND);
}

// The stores as a transport

template <class Visit>
void Backends::forEachStorage(Visit visit) const {
  for (size_t kind = kMemoryEngine + 1; kind < kKindCount; ++kind) {
    if (const Backend* created = created_[kind]) visit(*created->storage);
  }
}

bool Backends::progress(Effort effort) {
  bool worked = false;
  if (effort == Effort::Copies) forEachStorage([&](Storage& each) { worked |= each.store().progress(); });
  return worked;
}

bool Backends::hasWork() const {
  bool any = false;
  forEachStorage([&](Storage& each) { any |= each.store().hasWork(); });
  return any;
}

void Backends::regionsRemoved() {
  forEachStorage([](Storage& each) { each.memoryRemoved(); });
}

void Backends::shutdown() {
  const std::lock_guard lock(creating_);
  shutDown_ = true;
  forEachStorage([](Storage& each) { each.close(); });
}

}  // namespace sluice
