#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "base/settings.h"
#include "telemetry/event.h"

namespace sluice::telemetry {

enum class Sink { None, Ring, Prometheus, SharedPrometheus };

// The NIXL_TELEMETRY_* settings of an agent whose telemetry is on.
struct Config {
  Sink sink = Sink::None;
  std::string folder;  // of the ring, or of the processes that share a port
  uint64_t capacity = 4096;
  Duration interval = 100ms;
  EventSet exported = UINT32_MAX;
  std::vector<double> bounds;  // of the histograms, in microseconds
  std::string address;         // that Prometheus scrapes
  std::string localRank;
  Seconds staleAfter = 30s;

  static Config read(const Settings& settings);
};

}  // namespace sluice::telemetry
