#pragma once

#include <memory>

#include "base/clock.h"
#include "nixl_params.h"
#include "transport/paths.h"

namespace sluice {

// What an agent takes from its configuration and the settings, once, when it is created.
struct Options {
  std::shared_ptr<const Settings> settings;
  PathPolicy paths;
  Seconds stallTimeout = 30s;
  Duration spin = 50us;  // how long a thread looks for more work before it sleeps
  unsigned cpus = 1;
  unsigned threads = 1;  // that copy at once
  bool telemetry = false;

  static Options read(const nixlAgentConfig& config);
};

}  // namespace sluice
