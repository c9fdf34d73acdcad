// The shapes of some models' KV caches, for nixlbench and `sluice demo`.
#pragma once

#include <array>
#include <cstdint>

namespace nixlbench {

struct Model {
  const char* name;
  uint64_t layers;
  uint64_t kvHeads;
  uint64_t headValues;
};

inline constexpr std::array<Model, 4> kModels{{
    {"llama-3.1-8b", 32, 8, 128},
    {"llama-3.1-70b", 80, 8, 128},
    {"qwen2.5-7b", 28, 4, 128},
    {"distilgpt2", 6, 12, 64},
}};

}  // namespace nixlbench
