#include "base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <sstream>

namespace sluice {
namespace {

std::optional<double> quotaIn(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {  // version 2, where "max" means none
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;          // version 1, where -1 does
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cgroupQuota(std::string_view membership, const std::filesystem::path& mount) {
  std::optional<double> tightest;
  std::istringstream lines{std::string(membership)};
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const auto root = controllers.empty() ? mount : mount / "cpu";
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quotaIn(root / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

unsigned usableCpus() {
  std::array<cpu_set_t, 8> mask{};  // 8192 CPUs, the kernel's most
  sched_getaffinity(0, sizeof mask, mask.data());
  double cpus = CPU_COUNT_S(sizeof mask, mask.data());

  std::ifstream file("/proc/self/cgroup");
  const std::string membership(std::istreambuf_iterator<char>(file), {});
  cpus = std::min(cpus, cgroupQuota(membership, "/sys/fs/cgroup").value_or(cpus));
  return std::max(1U, static_cast<unsigned>(cpus));
}

}  // namespace sluice
