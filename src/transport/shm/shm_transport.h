// Processes of one host: a ring in shared memory, process_vm_readv, and mapped allocations.
#pragma once

#include "transport/transport.h"

namespace sluice {

extern const TransportModule kShmTransport;

}  // namespace sluice
