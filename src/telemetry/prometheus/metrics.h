#pragma once

#include <prometheus/metric_family.h>

#include "telemetry/snapshot.h"

namespace sluice::telemetry {

// Under NIXL's names, and what Sluice adds under sluice_.
std::vector<prometheus::MetricFamily> metricsOf(const std::vector<Snapshot>& agents, bool byProcess);

}  // namespace sluice::telemetry
