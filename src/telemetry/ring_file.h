// The ring file, in NIXL's format. Both ends take it that the other may be broken, or may cut the file short.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "telemetry/event.h"

namespace sluice::telemetry {

struct RingLayout;

// The whole of such a file.
class RingMapping {
 public:
  RingMapping(const Fd& file, uint64_t capacity, const std::string& path);
  RingMapping(const RingMapping&) = delete;
  RingMapping& operator=(const RingMapping&) = delete;
  ~RingMapping();

  RingLayout& header() const { return *header_; }
  Event& slot(uint64_t position) const;
  uint64_t wrap(uint64_t position) const { return position & (capacity - 1); }

  const uint64_t capacity;

 private:
  RingLayout* header_;
  Birthplace birthplace_;
};

class RingWriter {
 public:
  // The file is named after the agent, with a number if a live agent has that name.
  RingWriter(const std::string& folder, const std::string& agent, uint64_t capacity);

  // Adds those that there is room for, each with the events that belong with it. `lost` more never got this
  // far. Gives how many it dropped, which it also tells the reader if it may.
  uint64_t append(std::span<const Event> events, uint64_t lost, bool mayTell);

 private:
  std::string path_;
  Fd file_;
  std::unique_ptr<RingMapping> ring_;
  uint64_t position_ = 0;
  uint64_t untold_ = 0;  // dropped events
};

class RingReader {
 public:
  explicit RingReader(std::string path);
  std::vector<Event> take();

 private:
  bool attach();
  [[noreturn]] void refuse(std::string_view why) const;

  const std::string path_;
  const Fd file_;
  std::unique_ptr<RingMapping> ring_;
};

}  // namespace sluice::telemetry
