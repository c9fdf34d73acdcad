// Other hosts and network namespaces: several TCP streams to each peer, which outlast a cut link.
#pragma once

#include "transport/transport.h"

namespace sluice {

extern const TransportModule kTcpTransport;

}  // namespace sluice
