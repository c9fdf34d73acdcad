// The metadata services through the C++ API, which also puts them under the sanitizers. Their behaviour has
// its tests in tests/python, where PyTorch's server is at hand.

#include <csignal>
#include <filesystem>

#include "conformance/suite.h"

namespace sluice::test {
namespace {

// Several threads of both agents send, fetch, check and remove at once.
void exchange(const nixlAgentConfig& config) {
  std::array<uint64_t, 2000> words{};
  nixlAgent owner("owner", config);
  nixlAgent reader("reader", config);
  nixlBackendH* backend = nullptr;
  nixl_opt_args_t toOwner;
  nixl_opt_args_t toReader;
  for (const auto& [agent, extra] : {std::pair(&owner, &toOwner), {&reader, &toReader}}) {
    require(agent->createBackend("UCX", {}, backend));
    if (uint16_t port = 0; config.useListenThread) {
      require(agent->getListenPort(port));
      extra->ipAddr = "localhost";
      extra->port = port;
    }
  }
  const auto knows = [&](const nixl_xfer_dlist_t& descs) {
    return reader.checkRemoteMD("owner", descs) == NIXL_SUCCESS;
  };

  std::vector<std::thread> threads;
  for (size_t first = 0; first < words.size(); first += words.size() / 4) {
    threads.emplace_back([&, first] {
      for (size_t i = first; i < first + words.size() / 4; ++i) {
        const auto region = regionList(reinterpret_cast<uint64_t>(&words[i]), sizeof words[i]);
        require(owner.registerMem(region));
        if (i % 100 != 0) continue;
        nixl_opt_args_t part = toReader;
        part.includeConnInfo = true;
        part.metadataLabel = toOwner.ipAddr.empty() ? std::to_string(i) : "";
        require(owner.sendLocalPartialMD(region, &part));
        require(reader.fetchRemoteMD("owner", toOwner.ipAddr.empty() ? &part : &toOwner));
        EXPECT_TRUE(eventually([&] { return knows(region.trim()); }));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();

  require(reader.invalidateRemoteMD("owner"));
  require(owner.sendLocalMD(&toReader));
  if (toOwner.ipAddr.empty()) require(reader.fetchRemoteMD("owner"));
  EXPECT_TRUE(eventually([&] { return knows(descList(reinterpret_cast<uint64_t>(&words.back()), 8)); }));
  require(owner.invalidateLocalMD(&toReader));
  EXPECT_TRUE(eventually([&] { return !knows(nixl_xfer_dlist_t(DRAM_SEG)); }));
}

TEST(Discovery, ThroughListeners) {
  exchange(nixlAgentConfig(true, true, 0));
}

TEST(Discovery, ThroughEtcd) {
  SKIP_WITHOUT_NAMESPACES();
  if (std::system("command -v etcd > /dev/null") != 0 && !std::getenv("CI"))
    GTEST_SKIP() << "there is no etcd: `./dev test` brings Debian's";
  struct Etcd {
    TestHost host;  // of its own, so its usual ports are free
    std::string folder = std::filesystem::temp_directory_path() / fmt::format("sluice-etcd-{}", getpid());
    pid_t pid = std::stoi(host.run(fmt::format("etcd --data-dir '{}' > /dev/null 2>&1 & echo $!", folder)));
    ~Etcd() {
      kill(pid, SIGKILL);
      std::error_code ignored;
      std::filesystem::remove_all(folder, ignored);
    }
  } const etcd;
  etcd.host.enter();
  const ScopedVariable endpoints("NIXL_ETCD_ENDPOINTS", "127.0.0.1");
  exchange({});
}

}  // namespace
}  // namespace sluice::test
