// Inside Sluice a failure is an Error; the API turns it into a status or a Python exception.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "nixl_types.h"

namespace sluice {

class Error : public std::runtime_error {
 public:
  Error(nixl_status_t status, const std::string& cause) : std::runtime_error(cause), status_(status) {}
  nixl_status_t status() const { return status_; }

 private:
  nixl_status_t status_;
};

template <class... Args>
[[noreturn]] [[gnu::noinline]] void fail(nixl_status_t status, fmt::format_string<Args...> format,
                                         Args&&... args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

// Throws NIXL_ERR_BACKEND for the errno of a system call that failed while `doing` something.
[[noreturn]] void failSystem(std::string_view doing);

std::string errnoText(int code);

// A user's text in quotes, escaped and cut short, so that it cannot forge or flood a log line.
std::string inQuotes(std::string_view text);

// How something ended that no caller was waiting on.
struct Outcome {
  nixl_status_t status = NIXL_SUCCESS;
  std::string cause;

  bool ok() const { return status == NIXL_SUCCESS; }
  [[noreturn]] void raise() const { throw Error(status, cause); }
  void check() const {
    if (!ok()) raise();
  }
  static Outcome of(const std::exception& failure);
};

}  // namespace sluice
