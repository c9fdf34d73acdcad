// Agents of one process, an agent and itself included: the initiator copies directly.
#pragma once

#include "transport/transport.h"

namespace sluice {

extern const TransportModule kLocalTransport;

}  // namespace sluice
