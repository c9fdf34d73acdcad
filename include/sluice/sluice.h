// What Sluice adds to the API outside nixlAgent.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "nixl_types.h"

namespace sluice {

// Zeroed, page-aligned memory that peers on this host reach at copy speed once it is registered. It is freed
// when the last copy of the pointer and the last registration are gone. What a forked child writes to it
// stays the child's. Throws std::runtime_error with the cause.
SLUICE_EXPORT std::shared_ptr<std::byte> allocate(size_t nbytes);

// The cause of the last error status that a nixlAgent method returned on this thread.
SLUICE_EXPORT std::string lastError();

}  // namespace sluice
