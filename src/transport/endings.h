#pragma once

#include <memory>
#include <vector>

#include "transport/transport.h"

namespace sluice {

// Transfers that have ended under a lock, to be finished once it is dropped.
class Endings {
 public:
  void add(std::shared_ptr<Transfer> transfer, const Outcome& outcome) {
    if (transfer) list_.emplace_back(std::move(transfer), outcome);
  }
  bool empty() const { return list_.empty(); }
  void finishAll() const {
    for (const auto& [transfer, outcome] : list_) transfer->finish(outcome);
  }

 private:
  std::vector<std::pair<std::shared_ptr<Transfer>, Outcome>> list_;
};

}  // namespace sluice
