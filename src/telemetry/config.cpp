#include "telemetry/config.h"

#include <fnmatch.h>

#include <bit>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace sluice::telemetry {
namespace {

constexpr unsigned kMostSlots = 1U << 24;

Sink readSink(const Settings& settings) {
  const auto named = settings.text("NIXL_TELEMETRY_EXPORTER");
  if (!named) return settings.text("NIXL_TELEMETRY_DIR") ? Sink::Ring : Sink::None;
  for (const auto& [name, sink] : {std::pair("nop", Sink::None),
                                   {"buffer", Sink::Ring},
                                   {"prometheus", Sink::Prometheus},
                                   {"prometheus_mp", Sink::SharedPrometheus}}) {
    if (folded(*named) == name) return sink;
  }
  fail(NIXL_ERR_NOT_FOUND, "NIXL_TELEMETRY_EXPORTER is {}: use BUFFER, NOP, prometheus or prometheus_mp",
       inQuotes(*named));
}

std::string readFolder(const Settings& settings, const char* name) {
  const auto folder = settings.text(name);
  if (!folder) fail(NIXL_ERR_INVALID_PARAM, "this NIXL_TELEMETRY_EXPORTER needs a folder in {}", name);
  return std::filesystem::absolute(trimmed(*folder));
}

EventSet readExported(const Settings& settings) {
  const NameList globs = NameList::parse(settings.text("NIXL_TELEMETRY_ENABLED_METRICS").value_or(""));
  if (globs.words.empty()) return UINT32_MAX;
  EventSet all = 0;
  for (const std::string& glob : globs.words) {
    EventSet matched = 0;
    for (uint32_t type = 0; type < kEventTypes; ++type)
      matched |= fnmatch(glob.c_str(), kEventNames[type], 0) == 0 ? 1U << type : 0;
    if (matched == 0)
      log(Level::Warn, "NIXL_TELEMETRY_ENABLED_METRICS has {}, which matches no event", inQuotes(glob));
    all |= matched;
  }
  return globs.negated ? ~all : all;
}

std::vector<double> readBounds(const Settings& settings) {
  constexpr const char* kName = "NIXL_TELEMETRY_HISTOGRAM_BUCKETS_US";
  std::vector<double> bounds;
  for (const std::string& word : NameList::parse(settings.text(kName).value_or("")).words) {
    const double bound = parseNumber(kName, word, 0, 1e18);
    if (bound <= (bounds.empty() ? 0 : bounds.back()))
      fail(NIXL_ERR_INVALID_PARAM, "{} has {} out of place: use rising numbers above 0", kName, word);
    bounds.push_back(bound);
  }
  if (!bounds.empty()) return bounds;
  return {10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 2.5e4, 5e4, 1e5, 2.5e5, 5e5, 1e6, 5e6, 1e7};
}

}  // namespace

Config Config::read(const Settings& settings) {
  Config config;
  config.sink = readSink(settings);
  config.capacity = settings.count("NIXL_TELEMETRY_BUFFER_SIZE", 1, kMostSlots).value_or(config.capacity);
  if (const auto milliseconds = settings.count("NIXL_TELEMETRY_RUN_INTERVAL", 0, UINT32_MAX))
    config.interval = 1ms * std::max(*milliseconds, 1U);
  config.exported = readExported(settings);
  config.bounds = readBounds(settings);

  if (config.sink == Sink::Ring) {
    config.folder = readFolder(settings, "NIXL_TELEMETRY_DIR");
    if (!std::has_single_bit(config.capacity))
      fail(NIXL_ERR_INVALID_PARAM, "NIXL_TELEMETRY_BUFFER_SIZE is {}: use a power of two", config.capacity);
  } else if (config.sink != Sink::None) {
    const bool local = settings.flag("NIXL_TELEMETRY_PROMETHEUS_LOCAL").value_or(false);
    config.address =
        fmt::format("{}:{}", local ? "127.0.0.1" : "0.0.0.0",
                    settings.count("NIXL_TELEMETRY_PROMETHEUS_PORT", 1, UINT16_MAX).value_or(9090));
  }
  if (config.sink == Sink::SharedPrometheus) {
    config.folder = readFolder(settings, "NIXL_TELEMETRY_MULTIPROC_DIR");
    const std::string variable(trimmed(settings.text("NIXL_TELEMETRY_RANK_ENV").value_or("LOCAL_RANK")));
    config.localRank = trimmed(settings.text(variable.c_str()).value_or(""));
    config.staleAfter = Seconds(settings.number("NIXL_TELEMETRY_MP_STALE_TTL", 0, 1e9).value_or(30));
  }
  return config;
}

}  // namespace sluice::telemetry
