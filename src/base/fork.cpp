#include "base/fork.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <vector>

namespace sluice {
namespace {

struct ProcessState {
  std::mutex mutex;
  std::vector<bool> ownedFds;
  std::map<int, ino_t> librarySockets;
  std::vector<void (*)()> childHooks;
};

void enterChild();

// 0 for anything else.
ino_t socketAt(int fd) {
  struct stat status {};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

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
  for (const auto& [fd, inode] : state().librarySockets) {
    if (inode != 0 && socketAt(fd) == inode) close(fd);
  }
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

void closeLibrarySocketOnFork(int fd) {
  state().librarySockets[fd] = socketAt(fd);
}

void forgetOnFork(int fd) {
  state().ownedFds[fd] = false;
}

}  // namespace sluice
