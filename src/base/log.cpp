#include "base/log.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <ctime>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

constexpr std::array kLevelNames{"TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"};
std::atomic<Level> threshold{Level::Warn};

}  // namespace

void configureLog() {
  const char* value = std::getenv("NIXL_LOG_LEVEL");
  const std::string wanted = folded(value ? value : "");
  for (size_t level = 0; level < kLevelNames.size(); ++level) {
    if (wanted == folded(kLevelNames[level])) {
      threshold = static_cast<Level>(level);
      return;
    }
  }
  threshold = Level::Warn;
  if (!wanted.empty() && wanted != "warning") {
    log(Level::Warn, "NIXL_LOG_LEVEL is {}: use TRACE, DEBUG, INFO, WARN, ERROR or FATAL", inQuotes(value));
  }
}

bool logs(Level level) {
  return level >= threshold.load(std::memory_order_relaxed);
}

void writeLog(Level level, std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%FT%TZ", gmtime_r(&now, &parts));
  const std::string line = fmt::format("{} sluice[{}] {} {}\n", stamp.data(), getpid(),
                                       kLevelNames[static_cast<size_t>(level)], message);
  // One write, so that lines of different threads and processes do not mix.
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace sluice
