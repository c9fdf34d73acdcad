// What an initiator moves its blocks to and from: a target's memory, files or objects.
#pragma once

#include "layout.h"
#include "node.h"

namespace nixlbench {

class FarSide {
 public:
  virtual ~FarSide() = default;

  virtual const char* agentName() const { return "initiator"; }
  // Its text is what the block was registered with.
  virtual nixlBlobDesc locate(const Layout& layout, uint64_t lane, int block) const = 0;

  // Before a point's warm-up.
  virtual void prepare(const Layout& /*layout*/) {}
  // Before each request, with --storage_evict.
  virtual void evict() {}
  // For storage: whether the initiator's timed blocks equal their counterparts, read in another way.
  virtual bool matches(const Layout& /*layout*/) { return true; }
};

std::unique_ptr<FarSide> testFiles(const Config& config, Node& node);
std::unique_ptr<FarSide> testObjects(const Config& config, Node& node);

}  // namespace nixlbench
