// PyTorch's TCPStore, which a torch.distributed job already has.
#pragma once

#include "discovery/service.h"

namespace sluice {

// `endpoint` is the value of NIXL_TCPSTORE_ENDPOINT.
std::unique_ptr<Service> createTcpStoreService(const ServiceContext& context, const std::string& endpoint);

}  // namespace sluice
