// Regions, prepared lists and the copy kernels, against plain models.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "memory/batch.h"
#include "memory/copy.h"
#include "memory/pages.h"
#include "support/node.h"

namespace sluice::test {
namespace {

TEST(OwnRegions, AdmitExactlyTheBytesThatAnOldEnoughRegionCovers) {
  std::vector<std::byte> memory(4096);
  const uint64_t base = addressOf(memory.data());
  std::mt19937_64 random(1);
  const auto randomRange = [&] {
    const uint64_t len = 1 + random() % (uint64_t{1} << random() % 11);
    return Range{base + random() % (memory.size() - len), len, random() % 2};
  };

  OwnRegions regions;
  std::vector<std::pair<Range, uint64_t>> model;  // with the version that added each
  int admitted = 0;
  for (uint64_t version = 1; version < 2000; ++version) {
    if (model.size() > 30 + random() % 30) {
      const auto victim = model.begin() + static_cast<long>(random() % model.size());
      regions.remove(std::array{nixlBlobDesc(victim->first, "")});
      model.erase(victim);
    } else {
      const Range range = randomRange();
      const auto twin =
          std::find_if(model.begin(), model.end(), [&](const auto& each) { return each.first == range; });
      regions.add(std::array{nixlBlobDesc(range, "")});
      model.emplace_back(range, twin == model.end() ? version : twin->second);
    }

    const Range query = randomRange();
    const uint64_t stamp = version - std::min<uint64_t>(version, random() % 40);
    const auto coveredBy = [&](const Range& range, uint64_t newest) {
      return std::any_of(model.begin(), model.end(),
                         [&](const auto& each) { return each.first.covers(range) && each.second <= newest; });
    };
    bool expected = true;
    for (uint64_t i = 0; i < query.len && expected; ++i)
      expected = coveredBy({query.addr + i, 1, query.devId}, stamp);
    ASSERT_EQ(OwnRegions::Gate(regions).admits(query, stamp), expected) << version;
    ASSERT_EQ(regions.locate(query).has_value(), coveredBy(query, version)) << version;
    admitted += expected;
  }
  EXPECT_GT(admitted, 200);
}

class Lists : public testing::Test {
 protected:
  static constexpr uint64_t kBase = uint64_t{1} << 63;

  Lists() { regions.merge({1, true, {{{kBase, kGiB, 0}, 0}, {{kBase + kGiB, kGiB, 0}, 7}}}); }

  static void expectBlocks(const PreparedList& list, const std::vector<nixlBasicDesc>& descs) {
    ASSERT_EQ(list.size(), descs.size());
    std::vector<PreparedList::Block> blocks(descs.size());
    list.gather(FirstIndices{descs.size()}, 0, blocks, "local");
    for (size_t i = 0; i < descs.size(); ++i) {
      ASSERT_TRUE(blocks[i].addr == descs[i].addr && blocks[i].len == descs[i].len) << i;
      ASSERT_EQ(list.origin(blocks[i].origin).allocation, descs[i].addr < kBase + kGiB ? 0 : 7) << i;
    }
  }

  PeerRegions regions;
};

TEST_F(Lists, GiveBackEveryDescriptorInAtMost24BytesEach) {
  std::mt19937_64 random(2);
  for (const uint64_t longestRun : {1, 40, 100, 5000}) {
    std::vector<nixlBasicDesc> descs;
    std::vector<nixlStrideDesc> runs;
    while (descs.size() < 50000) {
      const uint64_t len = 1 + random() % 100;
      const nixlStrideDesc run(kBase + random() % 2 * kGiB + random() % (kGiB / 2), len, 0,
                               len + random() % 3 * 50, 1 + random() % longestRun);
      runs.push_back(run);
      for (uint64_t k = 0; k < run.count; ++k) descs.emplace_back(run.addr + k * run.stride, len, 0);
    }
    const PreparedList flat(descs, regions, "peer");
    expectBlocks(flat, descs);
    EXPECT_LE(flat.footprint(), 24 * descs.size());
    expectBlocks(PreparedList(runs, regions, "peer"), descs);
  }
}

TEST_F(Lists, EvenlySpacedBlocksCostNothingEachAndMayNotLeaveTheirRegion) {
  EXPECT_LT(PreparedList(std::array{nixlStrideDesc(kBase, 8, 0, 8, kGiB / 8)}, regions, "peer").footprint(),
            256);

  std::vector<nixlBasicDesc> descs;
  for (uint64_t at = 0; at < 2 * kGiB; at += 64 * kKiB) descs.emplace_back(kBase + at, 64 * kKiB, 0);
  const PreparedList list(descs, regions, "peer");
  expectBlocks(list, descs);
  EXPECT_LT(list.footprint(), 512);
  descs.emplace_back(kBase + 2 * kGiB, 64 * kKiB, 0);
  EXPECT_THROW(PreparedList(descs, regions, "peer"), Error);
}

TEST_F(Lists, BadRunsAreRefused) {
  for (const nixlStrideDesc& run : {nixlStrideDesc(kBase, 8, 0, 8, 0), nixlStrideDesc(kBase, 0, 0, 8, 2),
                                    nixlStrideDesc(kBase, 8, 0, 7, 2), nixlStrideDesc(kBase, 8, 0, kGiB, 2),
                                    nixlStrideDesc(kBase, 8, 0, uint64_t{1} << 63, 3)}) {
    EXPECT_THROW(PreparedList(std::array{run}, regions, "peer"), Error) << run.stride;
  }
}

TEST_F(Lists, NeighboursMergeOnlyIfTheyTouchOnBothSides) {
  const PreparedList list(std::array{nixlStrideDesc(kBase, 8, 0, 8, 100)}, regions, "peer");
  const std::array<int32_t, 5> here{0, 1, 2, 3, 9};
  const std::array<int32_t, 5> there{5, 6, 7, 20, 21};
  EXPECT_EQ(Batch(list, here, list, there, true).descriptorCount(), 3);
  EXPECT_EQ(Batch(list, here, list, there, false).descriptorCount(), 5);
}

TEST(Copy, EveryLengthAndAlignmentTouchesOnlyItsBytes) {
  std::vector<std::byte> source(4096);
  writePattern(source, 1);
  for (const Stores stores : {Stores::Cached, Stores::Streaming}) {
    for (const size_t len : {1, 63, 64, 65, 511, 512, 513, 575, 576, 1024, 1089, 3000}) {
      for (size_t shift = 0; shift < 64; ++shift) {
        std::vector<std::byte> actual(4096);
        std::vector<std::byte> expected(4096);
        ASSERT_TRUE(copyPieces(std::array{Piece{&actual[64 + shift], &source[shift * 3], len}}, stores));
        std::memcpy(&expected[64 + shift], &source[shift * 3], len);
        ASSERT_EQ(std::memcmp(actual.data(), expected.data(), actual.size()), 0) << len << " at " << shift;
      }
    }
  }
}

}  // namespace
}  // namespace sluice::test
