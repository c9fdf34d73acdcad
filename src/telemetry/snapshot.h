// An agent's totals, and the files through which other processes see them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "telemetry/event.h"

namespace sluice::telemetry {

// With one peer, or over one path.
struct Traffic {
  std::array<uint64_t, 2> bytes{};  // by nixl_xfer_op_t
  uint64_t stalls = 0;
  uint64_t reconnects = 0;
};

struct Totals {
  std::array<uint64_t, kEventTypes> sums{};
  std::array<uint64_t, kEventTypes> last{};
  Traffic all;
};

struct Snapshot {
  using Traffics = std::vector<std::pair<std::string, Traffic>>;

  std::string agent;
  std::string host;
  std::string localRank;
  uint64_t id = 0;  // of the agent's instance
  uint32_t pid = 0;
  uint32_t number = 0;  // among the agents of its process
  EventSet exported = 0;
  int64_t takenAt = 0;    // nanoseconds on its process's steady clock
  bool namesake = false;  // an exporter's own note: another agent had the name when this one came
  Totals totals;
  std::vector<double> bounds;
  // How many times lay at or below each bound and above the one before, and last, above them all.
  std::vector<uint64_t> xferTimes;
  std::vector<uint64_t> postTimes;
  Traffics paths;
  Traffics peers;

  std::string encode() const;
  // Nothing for a file that holds none.
  static std::optional<Snapshot> read(const Fd& file);
};

// `sluice top` finds these among the descriptors of every process.
inline constexpr const char* kBoardName = "sluice-telemetry";

// A file that always holds an agent's latest snapshot.
class Board {
 public:
  static Board nameless();
  // In the folder of processes that share a port. It stays locked for as long as its agent lives.
  static Board in(const std::string& folder, uint64_t id);
  // Of all that are there. Removes those whose agents ended longer ago than that.
  static std::vector<Snapshot> readAll(const std::string& folder, Seconds staleAfter);

  void post(std::string_view encoded) const;

 private:
  explicit Board(Fd file) : file_(std::move(file)) {}

  Fd file_;
};

// A lock on the shared folder, which shows that the port is taken by one of its processes and not by a
// stranger.
class PortClaim {
 public:
  explicit PortClaim(std::string folder) : folder_(std::move(folder)) {}
  void hold();
  bool heldByAny() const;

 private:
  const std::string folder_;
  Fd held_;
};

}  // namespace sluice::telemetry
