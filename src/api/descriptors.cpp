#include <cstring>
#include <iostream>

#include "base/codec.h"
#include "base/log.h"
#include "memory/desc_codec.h"
#include "memory/regions.h"
#include "nixl_descriptors.h"
#include "utils/serdes/serdes.h"

namespace {

constexpr const char* kListTag = "nixlDList";

template <sluice::Plain Desc>
Desc fromBytes(const nixl_blob_t& blob) {
  Desc desc{};
  if (blob.size() >= sizeof desc) std::memcpy(&desc, blob.data(), sizeof desc);
  return desc;
}

std::string afterRange(const nixl_blob_t& blob) {
  return blob.substr(std::min(blob.size(), sizeof(nixlBasicDesc)));
}

std::string textOf(const nixlBasicDesc& desc) {
  return sluice::describe(desc);
}
std::string textOf(const nixlBlobDesc& desc) {
  return sluice::describe(desc) + " " + sluice::inQuotes(desc.metaInfo);
}
std::string textOf(const nixlRemoteDesc& desc) {
  return sluice::describe(desc) + " of agent " + sluice::inQuotes(desc.remoteAgent);
}
std::string textOf(const nixlStrideDesc& desc) {
  return fmt::format("{} x {}, stride {}", sluice::describe(desc), desc.count, desc.stride);
}

}  // namespace

nixlBasicDesc::nixlBasicDesc(const nixl_blob_t& blob) : nixlBasicDesc(fromBytes<nixlBasicDesc>(blob)) {}
nixlBlobDesc::nixlBlobDesc(const nixl_blob_t& blob) : nixlBasicDesc(blob), metaInfo(afterRange(blob)) {}
nixlRemoteDesc::nixlRemoteDesc(const nixl_blob_t& blob)
    : nixlBasicDesc(blob), remoteAgent(afterRange(blob)) {}
nixlStrideDesc::nixlStrideDesc(const nixl_blob_t& blob) : nixlStrideDesc(fromBytes<nixlStrideDesc>(blob)) {}

nixl_blob_t nixlBasicDesc::serialize() const {
  return nixl_blob_t(sluice::bytesOf(*this));
}
nixl_blob_t nixlBlobDesc::serialize() const {
  return nixlBasicDesc::serialize() + metaInfo;
}
nixl_blob_t nixlRemoteDesc::serialize() const {
  return nixlBasicDesc::serialize() + remoteAgent;
}
nixl_blob_t nixlStrideDesc::serialize() const {
  return nixl_blob_t(sluice::bytesOf(*this));
}

void nixlBasicDesc::print(const std::string& suffix) const {
  std::cout << textOf(*this) << suffix << '\n';
}
void nixlBlobDesc::print(const std::string& suffix) const {
  std::cout << textOf(*this) << suffix << '\n';
}
void nixlRemoteDesc::print(const std::string& suffix) const {
  std::cout << textOf(*this) << suffix << '\n';
}
void nixlStrideDesc::print(const std::string& suffix) const {
  std::cout << textOf(*this) << suffix << '\n';
}

template <class T>
nixlDescList<T>::nixlDescList([[maybe_unused]] nixlSerDes* deserializer) {
  if constexpr (!std::is_same_v<T, nixlRemoteDesc>) {
    try {
      if (deserializer) *this = sluice::decodeDescs<T>(deserializer->getStr(kListTag));
    } catch (const sluice::Error& error) {
      sluice::log(sluice::Level::Error, "{}", error.what());
    }
  }
}

template <class T>
nixl_status_t nixlDescList<T>::serialize([[maybe_unused]] nixlSerDes* serializer) const {
  if constexpr (!std::is_same_v<T, nixlRemoteDesc>) {
    if (serializer) return serializer->addStr(kListTag, sluice::encodeDescs(*this));
  }
  return NIXL_ERR_INVALID_PARAM;
}

template <class T>
std::string nixlDescList<T>::to_string(bool compact) const {
  std::string text = fmt::format("{} descriptors of {}", descs_.size(), nixlEnumStrings::memTypeStr(type_));
  for (const T& desc : descs_) text += (compact ? " " : "\n  ") + textOf(desc);
  return text;
}

template <class T>
void nixlDescList<T>::print() const {
  std::cout << to_string() << '\n' << std::flush;
}

template class nixlDescList<nixlBasicDesc>;
template class nixlDescList<nixlBlobDesc>;
template class nixlDescList<nixlRemoteDesc>;
template class nixlDescList<nixlStrideDesc>;
