#include "base/error.h"

#include <cerrno>
#include <new>
#include <system_error>

namespace sluice {

std::string errnoText(int code) {
  return std::generic_category().message(code);
}

void failSystem(std::string_view doing) {
  const int code = errno;
  fail(NIXL_ERR_BACKEND, "cannot {}: {}{}", doing, errnoText(code),
       code == EMFILE ? "; raise the limit with `ulimit -n`" : "");
}

std::string inQuotes(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string out = "'";
  for (const unsigned char letter : text.substr(0, kLongest)) {
    if (letter < ' ' || letter == 0x7f) {
      out += fmt::format("\\x{:02x}", letter);
    } else {
      out += static_cast<char>(letter);
    }
  }
  return out + (text.size() > kLongest ? "...'" : "'");
}

Outcome Outcome::of(const std::exception& failure) {
  if (const auto* error = dynamic_cast<const Error*>(&failure)) return {error->status(), error->what()};
  if (dynamic_cast<const std::bad_alloc*>(&failure)) return {NIXL_ERR_BACKEND, "out of memory"};
  return {NIXL_ERR_UNKNOWN, failure.what()};
}

}  // namespace sluice
