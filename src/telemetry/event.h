// NIXL's telemetry events. Their numbers are part of the ring file's format.
#pragma once

#include <array>
#include <cstdint>

#include "nixl_types.h"

namespace sluice::telemetry {

enum EventType : uint32_t {
  kTxBytes,
  kRxBytes,
  kTxRequests,
  kRxRequests,
  kRegistered,
  kDeregistered,
  kXferTime,
  kPostTime,
  kFirstError,
  kDropped = 20,
  kEventTypes,
};

inline constexpr std::array<const char*, kEventTypes> kEventNames{
    "agent_tx_bytes",          "agent_rx_bytes",          "agent_tx_requests_num",
    "agent_rx_requests_num",   "agent_memory_registered", "agent_memory_deregistered",
    "agent_xfer_time",         "agent_xfer_post_time",    "agent_err_not_posted",
    "agent_err_invalid_param", "agent_err_backend",       "agent_err_not_found",
    "agent_err_mismatch",      "agent_err_not_allowed",   "agent_err_repost_active",
    "agent_err_unknown",       "agent_err_not_supported", "agent_err_remote_disconnect",
    "agent_err_canceled",      "agent_err_no_telemetry",  "agent_telemetry_events_dropped"};

inline EventType eventOf(nixl_status_t error) {
  return static_cast<EventType>(kFirstError - 1 - error);
}

// One slot of the ring.
struct Event {
  EventType type;
  uint32_t following;  // how many more belong with it; to readers it is padding
  uint64_t value;
};

using EventSet = uint32_t;  // a bit for each type

}  // namespace sluice::telemetry
