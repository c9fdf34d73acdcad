#include "base/module.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>

#include "base/error.h"

namespace sluice {
namespace {

// Found when it is loaded, since the path may be relative to a folder that the program leaves later.
const std::filesystem::path kOwnFolder = [] {
  Dl_info info{};
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(&loadModule), &info, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
  std::error_code ignored;
  return std::filesystem::canonical(file && *file->l_name ? file->l_name : "/proc/self/exe", ignored)
      .parent_path();
}();

std::filesystem::path pathOf(std::string_view name) {
  return kOwnFolder / fmt::format("libsluice_{}.so", name);
}

std::atomic<unsigned> loads{0};

}  // namespace

bool hasModule(std::string_view name) {
  return access(pathOf(name).c_str(), F_OK) == 0;
}

unsigned modulesLoaded() {
  return loads;
}

void* loadModule(std::string_view name, const char* symbol) {
  if (!dlopen(pathOf(name).c_str(), RTLD_NOW | RTLD_NOLOAD)) ++loads;
  void* module = dlopen(pathOf(name).c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* address = module ? dlsym(module, symbol) : nullptr;
  if (!address) fail(NIXL_ERR_NOT_SUPPORTED, "cannot load Sluice's {} module: {}", name, dlerror());
  return address;
}

}  // namespace sluice
