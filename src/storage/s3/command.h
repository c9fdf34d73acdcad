#pragma once

#include <atomic>
#include <string>

#include "base/clock.h"

namespace sluice::storage::s3 {

// Runs a shell command and gives what it prints. Throws if it fails, takes too long or `stopping` is set.
std::string outputOf(const std::string& command, Duration patience, const std::atomic<bool>& stopping);

}  // namespace sluice::storage::s3
