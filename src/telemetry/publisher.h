#pragma once

#include <condition_variable>
#include <thread>

#include "telemetry/exporter.h"
#include "telemetry/recorder.h"
#include "telemetry/ring_file.h"

namespace sluice::telemetry {

// Takes what is recorded to wherever the settings say, on a thread of its own, since a file may block.
class Publisher {
 public:
  Publisher(const Settings& settings, const std::string& agent, uint64_t id);
  ~Publisher() { stop(); }

  Recorder& recorder() { return recorder_; }
  // After a last flush.
  void stop();

 private:
  void run();
  void serve();
  void flush();

  const Config config_;
  Recorder recorder_;
  std::optional<RingWriter> ring_;
  std::vector<Board> boards_;
  std::unique_ptr<Exporter> exporter_;
  PortClaim claim_{config_.folder};
  unsigned unserved_ = 0;  // tries in a row

  std::vector<Event> events_;
  Totals posted_;
  Instant heartbeatDue_;
  bool troubled_ = false;

  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace sluice::telemetry
