#include "sluice/telemetry.h"

#include "telemetry/ring_file.h"

namespace sluice {

std::string telemetryEventName(uint32_t type) {
  return type < telemetry::kEventTypes ? telemetry::kEventNames[type] : "";
}

struct TelemetryReader::State : telemetry::RingReader {
  using RingReader::RingReader;
};

TelemetryReader::TelemetryReader(const std::string& path) : state_(std::make_unique<State>(path)) {}

TelemetryReader::~TelemetryReader() = default;

std::vector<TelemetryEvent> TelemetryReader::take() {
  std::vector<TelemetryEvent> taken;
  for (const telemetry::Event& event : state_->take()) taken.push_back({event.type, event.value});
  return taken;
}

}  // namespace sluice
