#include "engine/options.h"

#include <algorithm>

#include "base/cpus.h"
#include "base/log.h"
#include "base/settings.h"

namespace sluice {

Options Options::read(const nixlAgentConfig& config) {
  // More threads than this fill a socket's memory bandwidth, and the cores are the model's.
  constexpr unsigned kMostThreadsByDefault = 8;

  configureLog();
  Options options;
  options.settings = std::make_shared<const Settings>();
  const Settings& settings = *options.settings;
  options.paths = PathPolicy::read(settings);
  if (const auto seconds = settings.number("SLUICE_STALL_TIMEOUT", 0.1, 1e9))
    options.stallTimeout = Seconds(*seconds);
  if (const auto micros = settings.number("SLUICE_SPIN_US", 0, 1e12)) {
    options.spin = std::chrono::microseconds(static_cast<int64_t>(*micros));
  }
  options.cpus = usableCpus();
  options.threads =
      settings.count("SLUICE_THREADS", 1, 256).value_or(std::min(options.cpus, kMostThreadsByDefault));

  options.telemetry = settings.flag("NIXL_TELEMETRY_ENABLE").value_or(config.captureTelemetry);
  if (config.captureTelemetry && !options.telemetry) {
    log(Level::Warn, "NIXL_TELEMETRY_ENABLE turns off the telemetry that the agent's configuration asks for");
  }
  return options;
}

}  // namespace sluice
