#include "base/module.h"

#include <dlfcn.h>
#include <link.h>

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

}  // namespace

void* loadModule(std::string_view name, const char* symbol) {
  const auto path = kOwnFolder / fmt::format("libsluice_{}.so", name);
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* address = module ? dlsym(module, symbol) : nullptr;
  if (!address) fail(NIXL_ERR_NOT_SUPPORTED, "cannot load Sluice's {} module: {}", name, dlerror());
  return address;
}

}  // namespace sluice
