#pragma once

#include <memory>
#include <span>

#include "config.h"
#include "nixl.h"

namespace nixlbench {

// Throws the cause of a status that is an error.
nixl_status_t checked(nixl_status_t status);

// One process's agent and its registered buffers.
class Node {
 public:
  // `pair` tells the pairs of processes apart.
  Node(const Config& config, bool initiator, int pair);

  nixlAgent& agent() { return *agent_; }
  const std::vector<uint64_t>& laneAddresses() const { return lanes_; }
  std::span<std::byte> block(uint64_t lane, uint64_t number, uint64_t bytes) const;

 private:
  std::vector<std::shared_ptr<std::byte>> buffers_;
  std::vector<uint64_t> lanes_;
  std::unique_ptr<nixlAgent> agent_;  // last, so that it stops before the buffers go
};

}  // namespace nixlbench
