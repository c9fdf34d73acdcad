// Reading the ring file that an agent's telemetry writes. docs/telemetry.md has its format.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "nixl_types.h"

namespace sluice {

struct TelemetryEvent {
  uint32_t type;
  uint64_t value;
};

// Such as "agent_tx_bytes". Empty for a type that does not exist.
SLUICE_EXPORT std::string telemetryEventName(uint32_t type);

// A ring has one reader, as reading takes the events out. Both calls throw std::runtime_error with the cause,
// and leave a file that they refuse as it is.
class SLUICE_EXPORT TelemetryReader {
 public:
  explicit TelemetryReader(const std::string& path);
  ~TelemetryReader();
  TelemetryReader(const TelemetryReader&) = delete;
  TelemetryReader& operator=(const TelemetryReader&) = delete;

  // The events that have come since the last call. Never blocks.
  std::vector<TelemetryEvent> take();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sluice
