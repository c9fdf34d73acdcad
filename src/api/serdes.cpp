#include "utils/serdes/serdes.h"

#include <cstring>

#include "base/codec.h"

namespace {

// After it, each field is its tag and its value, both with their length in front.
constexpr std::string_view kMagic = "SluiceSD";

}  // namespace

nixlSerDes::nixlSerDes() : buffer_(kMagic), position_(kMagic.size()) {}

nixl_status_t nixlSerDes::addStr(const std::string& tag, const std::string& str) {
  return addBuf(tag, str.data(), static_cast<ssize_t>(str.size()));
}

nixl_status_t nixlSerDes::addBuf(const std::string& tag, const void* buf, ssize_t len) {
  if (len < 0 || (!buf && len > 0)) return NIXL_ERR_INVALID_PARAM;
  sluice::Writer field;
  field.putText(tag);
  field.putText({static_cast<const char*>(buf), static_cast<size_t>(len)});
  buffer_ += field.bytes();
  return NIXL_SUCCESS;
}

std::string nixlSerDes::exportStr() const {
  return buffer_;
}

nixl_status_t nixlSerDes::importStr(const std::string& sdbuf) {
  if (!sdbuf.starts_with(kMagic)) return NIXL_ERR_MISMATCH;
  buffer_ = sdbuf;
  position_ = kMagic.size();
  return NIXL_SUCCESS;
}

std::optional<std::string_view> nixlSerDes::peek(const std::string& tag) const {
  sluice::Reader reader(std::string_view(buffer_).substr(position_), "the field");
  try {
    return reader.getText() == tag ? std::optional(reader.getText()) : std::nullopt;
  } catch (const sluice::Error&) {
    return std::nullopt;
  }
}

void nixlSerDes::skip(std::string_view field) {
  position_ = field.data() + field.size() - buffer_.data();
}

std::string nixlSerDes::getStr(const std::string& tag) {
  const auto field = peek(tag);
  if (!field) return "";
  skip(*field);
  return std::string(*field);
}

ssize_t nixlSerDes::getBufLen(const std::string& tag) const {
  const auto field = peek(tag);
  return field ? static_cast<ssize_t>(field->size()) : -1;
}

nixl_status_t nixlSerDes::getBuf(const std::string& tag, void* buf, ssize_t len) {
  const auto field = peek(tag);
  if (!field || static_cast<ssize_t>(field->size()) != len) return NIXL_ERR_MISMATCH;
  field->copy(static_cast<char*>(buf), field->size());
  skip(*field);
  return NIXL_SUCCESS;
}
