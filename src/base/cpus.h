#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace sluice {

// How many threads can run at once: the calling thread's affinity mask, cut to the cgroup's quota.
unsigned usableCpus();

// The tightest CPU quota, in cores, on the way up from the cgroups in `membership` (/proc/self/cgroup).
std::optional<double> cgroupQuota(std::string_view membership, const std::filesystem::path& mount);

}  // namespace sluice
