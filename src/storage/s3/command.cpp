#include "storage/s3/command.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.h"
#include "base/fd.h"
#include "base/limits.h"

namespace sluice::storage::s3 {
namespace {

pid_t spawnShell(std::string command, const Fd& output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;  // our threads block every signal
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> argv{shell.data(), flag.data(), command.data(), nullptr};
  pid_t pid = 0;
  const int code = posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(NIXL_ERR_BACKEND, "cannot start it: {}", errnoText(code));
  return pid;
}

}  // namespace

std::string outputOf(const std::string& command, Duration patience, const std::atomic<bool>& stopping) {
  auto [reading, writing] = Fd::fromMany<2>([](auto& fds) { return pipe2(fds.data(), O_CLOEXEC); });
  if (!reading) failSystem("make a pipe");
  const pid_t pid = spawnShell(command, std::exchange(writing, {}));

  std::string output;
  int status = 0;
  pollfd pipe{reading.get(), POLLIN, 0};
  // Its last bytes are read after it has ended. In a program that reaps all children its status is lost.
  for (const Instant deadline = Clock::now() + patience;
       pipe.fd >= 0 || waitpid(pid, &status, WNOHANG) == 0;) {
    if (stopping || Clock::now() > deadline || output.size() > kMiB) {
      kill(-pid, SIGKILL);
      waitpid(pid, nullptr, 0);
      fail(NIXL_ERR_BACKEND, "it did not end within {} s", Seconds(patience).count());
    }
    if (poll(&pipe, 1, pipe.fd >= 0 ? 50 : 1) <= 0) continue;
    std::array<char, 4096> bytes;
    const ssize_t count = read(pipe.fd, bytes.data(), bytes.size());
    if (count > 0) output.append(bytes.data(), count);
    if (count == 0) pipe.fd = -1;
  }
  if (status != 0)
    fail(NIXL_ERR_BACKEND, "it ended with status {}",
         WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
  return output;
}

}  // namespace sluice::storage::s3
