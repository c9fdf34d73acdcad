#include "base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <vector>

namespace sluice {
namespace {

struct ProcessState {
  std::mutex mutex;
  std::vector<bool> ownedFds;
  std::vector<void (*)()> childHooks;
};

void enterChild();

// Never destroyed: threads may still use it while the process exits.
ProcessState& state() {
  static ProcessState* const instance = [] {
    pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); }, enterChild);
    return new ProcessState;
  }();
  return *instance;
}

void enterChild() {
  for (const auto hook : state().childHooks) hook();
  auto& owned = state().ownedFds;
  for (size_t fd = 0; fd < owned.size(); ++fd) {
    if (owned[fd]) close(static_cast<int>(fd));
  }
  owned.clear();
  ++Birthplace::forks;
  state().mutex.unlock();
}

}  // namespace

std::mutex& processMutex() {
  return state().mutex;
}

Birthplace::Birthplace() : generation_(forks) {
  state();
}

void runInChild(void (*prepare)()) {
  const std::lock_guard lock(processMutex());
  state().childHooks.push_back(prepare);
}

void closeOnFork(int fd) {
  auto& owned = state().ownedFds;
  if (owned.size() <= static_cast<size_t>(fd)) owned.resize(static_cast<size_t>(fd) + 1);
  owned[fd] = true;
}

void forgetOnFork(int fd) {
  state().ownedFds[fd] = false;
}

}  // namespace sluice
