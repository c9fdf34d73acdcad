#pragma once

#include <string_view>

namespace sluice {

// The address of a symbol of libsluice_NAME.so, which lies beside the file that holds this code. A module has
// the dependencies that the core does without, and stays loaded.
void* loadModule(std::string_view name, const char* symbol);

bool hasModule(std::string_view name);
unsigned modulesLoaded();

}  // namespace sluice
