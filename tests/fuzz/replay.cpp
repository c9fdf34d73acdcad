// Runs a fuzz target on each file of a folder, in builds that have no libFuzzer.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <vector>

#include "fuzz/harness.h"

int main(int argc, char** argv) {
  std::error_code missing;
  const std::filesystem::directory_iterator folder(argc == 2 ? argv[1] : "", missing);
  const std::set<std::filesystem::path> paths(begin(folder), end(folder));
  if (paths.empty()) {
    std::cerr << "name a folder that holds a corpus\n";
    return 1;
  }
  for (const auto& path : paths) {
    std::cerr << path.string() << '\n';
    std::ifstream file(path, std::ios::binary);
    sluice::fuzz::expect(file.is_open(), "the corpus is readable");
    const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
}
