#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "flags.h"
#include "sweep.h"

namespace nixlbench {
namespace {

// A second one ends it at once. But `timeout` signals both the process and its group, which counts as one.
void onSignal(int /*signal*/) {
  static std::atomic<Instant> first{Instant::max()};
  if (!interrupted.exchange(true)) first = Clock::now();
  if (Clock::now() - 200ms > first.load()) _exit(1);
}

int run(int argc, char** argv) {
  if (!parseFlags(argc, argv)) return 0;
  const Config config = Config::fromFlags();
  // We print the cause of a failure ourselves. Our agents meet through the team, whatever a launcher has set.
  setenv("NIXL_LOG_LEVEL", "FATAL", /*replace=*/0);
  for (const char* store : {"NIXL_ETCD_ENDPOINTS", "NIXL_TCPSTORE_ENDPOINT"}) unsetenv(store);

  Team team(config);
  try {
    runSweep(config, team);
    return 0;
  } catch (const std::exception& failure) {
    team.leave(failure.what());
    if (config.meeting == Meeting::Local && team.rank() != 0) return 1;  // its parent tells
    throw;
  }
}

}  // namespace
}  // namespace nixlbench

int main(int argc, char** argv) {
  std::signal(SIGINT, nixlbench::onSignal);
  std::signal(SIGTERM, nixlbench::onSignal);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return nixlbench::run(argc, argv);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "nixlbench: %s\n", failure.what());
    return 1;
  }
}
