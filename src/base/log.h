// Log lines go to stderr, from the level in NIXL_LOG_LEVEL up.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace sluice {

enum class Level { Trace, Debug, Info, Warn, Error, Fatal };

// Reads NIXL_LOG_LEVEL.
void configureLog();
bool logs(Level level);
void writeLog(Level level, std::string_view message);

template <class... Args>
void log(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (logs(level)) writeLog(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace sluice
