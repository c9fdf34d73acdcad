// Metadata straight from one agent to another, which listens on a known port.
#pragma once

#include <optional>

#include "discovery/service.h"

namespace sluice {

struct ListenerService {
  std::unique_ptr<Service> service;
  uint16_t port;  // 0 if it only calls others
};

ListenerService createListenerService(const ServiceContext& context, std::optional<uint16_t> listenPort);

}  // namespace sluice
