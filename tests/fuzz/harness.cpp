#include "fuzz/harness.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/log.h"

namespace sluice::fuzz {

void expect(bool holds, const char* promise) {
  if (holds) return;
  log(Level::Fatal, "broken promise: {}", promise);
  std::abort();
}

std::string_view Input::take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string Input::padded() {
  std::string bytes(text());
  return bytes.append(get<uint16_t>(), '\0');
}

std::string sealLike(std::string_view model, std::string_view payload) {
  Reader reader(model, "the model");
  return Envelope{reader.take(8), reader.get<uint32_t>(), ""}.seal(payload);
}

}  // namespace sluice::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static std::once_flag once;
  std::call_once(once, [] {
    setenv("NIXL_LOG_LEVEL", "FATAL", /*replace=*/0);  // nearly every input is an error
    sluice::configureLog();
  });
  sluice::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
