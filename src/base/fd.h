#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <string>
#include <utility>

#include "base/fork.h"

namespace sluice {

// An owned file descriptor, which a forked child does not keep.
class Fd {
 public:
  Fd() = default;
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), birthplace_(other.birthplace_) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(birthplace_, other.birthplace_);
    return *this;
  }
  ~Fd() {
    if (!*this) return;
    const std::lock_guard lock(processMutex());
    forgetOnFork(fd_);
    close(fd_);
  }

  // Owns what the non-blocking `call` returns; no fork can come between the two. -1 gives an empty Fd.
  template <class Call>
  static Fd from(Call call) {
    return std::move(fromMany<1>([&](auto& fds) { fds[0] = call(); })[0]);
  }

  // Outside the lock, which must not wait for a file system. After a failure, errno has its cause.
  static Fd open(const std::string& path, int flags, mode_t mode = 0) {
    const int fd = ::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode);
    return fd < 0 ? Fd() : from([&] { return fd; });
  }

  // Like from(), for a call that fills in part of an array of descriptors.
  template <size_t N, class Call>
  static std::array<Fd, N> fromMany(Call call) {
    std::array<Fd, N> owners;
    std::array<int, N> fds;
    fds.fill(-1);
    const std::lock_guard lock(processMutex());
    call(fds);
    for (size_t i = 0; i < N; ++i) {
      if (fds[i] >= 0) closeOnFork(fds[i]);
      owners[i].fd_ = fds[i];
    }
    return owners;
  }

  // For one whose close() may take long, and which a child may as well keep for that long.
  void closeUnlocked() {
    if (!*this) return;
    std::unique_lock lock(processMutex());
    forgetOnFork(fd_);
    lock.unlock();
    close(std::exchange(fd_, -1));
  }

  int get() const { return birthplace_.inherited() ? -1 : fd_; }
  explicit operator bool() const { return get() >= 0; }

 private:
  int fd_ = -1;
  Birthplace birthplace_;
};

}  // namespace sluice
