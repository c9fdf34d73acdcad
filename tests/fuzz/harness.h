// What every fuzz target is made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/codec.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace sluice::fuzz {

// Each target defines it.
void run(std::string_view bytes);

// Aborts, which is how a fuzzer learns of a finding.
void expect(bool holds, const char* promise);

// Reads like a Reader, but gives zeros past the end, so that every input means something.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  template <Plain T>
  T get() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  uint8_t byte() { return get<uint8_t>(); }
  // Up to 255 bytes of the input.
  std::string_view text() { return take(byte()); }
  // The same and then zeros, so that a short input can make a long message.
  std::string padded();
  bool empty() const { return rest_.empty(); }

 private:
  std::string_view take(size_t count);

  std::string_view rest_;
};

// The payload in an envelope like that of `model`. A fuzzer would never find the checksum.
std::string sealLike(std::string_view model, std::string_view payload);

// Nothing if the parser refuses its input, which it may do in one way only.
template <class Parse>
auto parsed(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    expect(error.status() == NIXL_ERR_MISMATCH, "bad bytes are a mismatch");
    return std::nullopt;
  }
}

}  // namespace sluice::fuzz
