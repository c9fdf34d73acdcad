// What the cases of the C++ benchmark share.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "support/node.h"

namespace sluice::test {

inline constexpr uint64_t kPool = kGiB;  // far larger than any cache, as a KV pool is

// Times what `step` does, but not what `setUp` does before it.
template <class SetUp, class Step>
void timeEach(benchmark::State& state, SetUp setUp, Step step) {
  for ([[maybe_unused]] auto iteration : state) {
    setUp();
    const Instant began = Clock::now();
    step();
    state.SetIterationTime(Seconds(Clock::now() - began).count());
  }
}

// Goes round the pool's blocks in a random order. It takes no time, so no thread falls asleep between
// requests.
class Picker {
 public:
  Picker(uint64_t blockBytes, uint64_t seed) : order_(kPool / blockBytes) {
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), std::mt19937_64(seed));
  }
  std::span<const int> pick(size_t count) {
    if (next_ + count > order_.size()) next_ = 0;
    return std::span(order_).subspan(std::exchange(next_, next_ + count), count);
  }

 private:
  std::vector<int> order_;
  size_t next_ = 0;
};

inline nixlDlistH* prepareBlocks(nixlAgent& agent, const Address& owner, uint64_t blockBytes,
                                 nixl_mem_t type = DRAM_SEG, uint64_t device = 0) {
  nixl_stride_dlist_t runs(type);
  runs.emplace(owner.base, blockBytes, device, blockBytes, kPool / blockBytes);
  nixlDlistH* list = nullptr;
  require(agent.prepXferDlist(owner.name, runs, list));
  return list;
}

// One request as an inference engine makes it: build, post, poll, release.
inline void timeRequests(benchmark::State& state, nixl_xfer_op_t op, Node& near, nixlDlistH* remote) {
  const uint64_t blockBytes = state.range(0);
  const size_t count = state.range(1);
  nixlAgent& agent = near.agent();
  nixlDlistH* local = prepareBlocks(agent, {NIXL_INIT_AGENT, near.base()}, blockBytes);
  Picker ours(blockBytes, 1);
  Picker theirs(blockBytes, 2);
  std::span<const int> here;
  std::span<const int> there;
  timeEach(
      state, [&] { here = ours.pick(count), there = theirs.pick(count); },
      [&] {
        nixlXferReqH* request = nullptr;
        require(agent.makeXferReq(op, *local, here, *remote, there, request));
        require(near.run(request));
        require(agent.releaseXferReq(request));
      });
  state.SetBytesProcessed(static_cast<int64_t>(state.iterations() * blockBytes * count));
}

using Case = benchmark::internal::Benchmark;

inline void timed(Case* each) {
  each->UseManualTime()->Unit(benchmark::kMicrosecond);
}

}  // namespace sluice::test
