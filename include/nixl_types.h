// The enums, constants and small value types of the agent API.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#define SLUICE_EXPORT __attribute__((visibility("default")))

// Handles are opaque: they identify an object of one agent and are never dereferenced.
class nixlBackendH;
class nixlDlistH;
class nixlXferReqH;
class nixlAgentData;
class nixlSerDes;
using nixlMemViewH = void*;

enum nixl_mem_t : int { DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG };

enum nixl_xfer_op_t : int { NIXL_READ, NIXL_WRITE };

enum nixl_status_t : int {
  NIXL_IN_PROG = 1,
  NIXL_SUCCESS = 0,
  NIXL_ERR_NOT_POSTED = -1,
  NIXL_ERR_INVALID_PARAM = -2,
  NIXL_ERR_BACKEND = -3,
  NIXL_ERR_NOT_FOUND = -4,
  NIXL_ERR_MISMATCH = -5,
  NIXL_ERR_NOT_ALLOWED = -6,
  NIXL_ERR_REPOST_ACTIVE = -7,
  NIXL_ERR_UNKNOWN = -8,
  NIXL_ERR_NOT_SUPPORTED = -9,
  NIXL_ERR_REMOTE_DISCONNECT = -10,
  NIXL_ERR_CANCELED = -11,
  NIXL_ERR_NO_TELEMETRY = -12,
};

// Accepted for compatibility: an agent is thread-safe in every mode.
enum class nixl_thread_sync_t {
  NIXL_THREAD_SYNC_NONE,
  NIXL_THREAD_SYNC_STRICT,
  NIXL_THREAD_SYNC_RW,
  NIXL_THREAD_SYNC_DEFAULT = NIXL_THREAD_SYNC_NONE,
};

enum class nixl_cost_t { ANALYTICAL_BACKEND };

namespace nixlEnumStrings {
SLUICE_EXPORT std::string memTypeStr(const nixl_mem_t& mem);
SLUICE_EXPORT std::string xferOpStr(const nixl_xfer_op_t& op);
SLUICE_EXPORT std::string statusStr(const nixl_status_t& status);
}  // namespace nixlEnumStrings

using nixl_backend_t = std::string;
using nixl_blob_t = std::string;
using nixl_telemetry_plugin_t = std::string;
using nixl_mem_list_t = std::vector<nixl_mem_t>;
using nixl_b_params_t = std::unordered_map<std::string, std::string>;
using nixl_query_resp_t = std::optional<nixl_b_params_t>;
using nixl_notifs_t = std::unordered_map<std::string, std::vector<nixl_blob_t>>;
using chrono_point_t = std::chrono::steady_clock::time_point;
using chrono_period_us_t = std::chrono::microseconds;

// The agent name that stands for the initiator's own side in prepXferDlist.
#define NIXL_INIT_AGENT ""

inline constexpr uint16_t default_comm_port = 8888;
SLUICE_EXPORT extern const std::string nixl_null_agent;
SLUICE_EXPORT extern const std::string default_metadata_label;
SLUICE_EXPORT extern const std::string default_partial_metadata_label;

struct nixlAgentOptionalArgs {
  std::vector<nixlBackendH*> backends;  // empty: all of them
  std::optional<nixl_blob_t> notif;     // if set, even to "", it wins over notifMsg and hasNotif
  nixl_blob_t notifMsg;
  bool hasNotif = false;
  bool skipDescMerge = false;
  bool includeConnInfo = false;
  std::string ipAddr;
  int port = default_comm_port;
  std::string metadataLabel;
  nixl_blob_t customParam;
};
using nixl_opt_args_t = nixlAgentOptionalArgs;

struct nixlXferTelemetry {
  chrono_point_t startTime;         // entry to the latest post
  chrono_period_us_t postDuration;  // until that post returned
  chrono_period_us_t xferDuration;  // until the request was done
  size_t totalBytes;
  size_t descCount;  // after merging
};
using nixl_xfer_telem_t = nixlXferTelemetry;
