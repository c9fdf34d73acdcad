// Little-endian bytes in and out, and the envelope that tells cut and damaged blobs from whole ones.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace sluice {

static_assert(std::endian::native == std::endian::little);

// Has no padding, so its bytes say nothing but its value.
template <class T>
concept Plain = std::has_unique_object_representations_v<T>;

template <Plain T>
std::string_view bytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

class Writer {
 public:
  template <Plain T>
  void put(const T& value) {
    bytes_ += bytesOf(value);
  }
  void putText(std::string_view text) {
    put<uint64_t>(text.size());
    bytes_ += text;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Throws NIXL_ERR_MISMATCH instead of reading past the end. `what` names the input in that error.
class Reader {
 public:
  Reader(std::string_view bytes, const char* what) : rest_(bytes), what_(what) {}

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) malformed();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view getText() { return take(get<uint64_t>()); }
  // A number of items that fits in the rest, so that it is safe to allocate for.
  uint64_t getCount(uint64_t leastItemBytes) {
    const auto count = get<uint64_t>();
    if (count > rest_.size() / leastItemBytes) malformed();
    return count;
  }

  std::string_view rest() const { return rest_; }
  void require(bool condition) const {
    if (!condition) malformed();
  }
  [[noreturn]] void malformed() const { fail(NIXL_ERR_MISMATCH, "{} is malformed", what_); }

 private:
  std::string_view rest_;
  const char* what_;
};

// magic, version, length, payload, checksum.
struct Envelope {
  std::string_view magic;
  uint32_t version;
  const char* what;

  std::string seal(std::string_view payload) const;
  // A reader of the payload. Throws NIXL_ERR_MISMATCH, saying how the blob is wrong.
  Reader open(std::string_view blob) const;
};

}  // namespace sluice
