#include "memory/desc_codec.h"

#include "base/codec.h"
#include "base/limits.h"
#include "memory/prepared_list.h"

namespace sluice {
namespace {

constexpr Envelope kEnvelope{"SluiceDL", 1, "the serialized descriptor list"};

template <class Desc>
constexpr uint8_t kKind = std::is_same_v<Desc, nixlBasicDesc>  ? 0
                          : std::is_same_v<Desc, nixlBlobDesc> ? 1
                                                               : 2;

}  // namespace

template <class Desc>
std::string encodeDescs(const nixlDescList<Desc>& list) {
  requireDescriptorCount(list.descCount());
  Writer writer;
  writer.put(kKind<Desc>);
  writer.put(static_cast<uint8_t>(list.getType()));
  writer.put<uint64_t>(list.descCount());
  for (const Desc& desc : list) {
    if constexpr (Plain<Desc>) {
      writer.put(desc);
    } else {
      writer.put<nixlBasicDesc>(desc);
      writer.putText(desc.metaInfo);
    }
  }
  return kEnvelope.seal(writer.bytes());
}

template <class Desc>
nixlDescList<Desc> decodeDescs(std::string_view bytes) {
  if (bytes.size() > 16 * kKiB) expectLongWork();
  Reader reader = kEnvelope.open(bytes);
  if (reader.get<uint8_t>() != kKind<Desc>) fail(NIXL_ERR_MISMATCH, "{} is of another kind", kEnvelope.what);
  const auto type = reader.get<uint8_t>();
  const uint64_t count = reader.getCount(sizeof(nixlBasicDesc));
  reader.require(type <= FILE_SEG && count <= kMaxDescriptors);

  nixlDescList<Desc> list(static_cast<nixl_mem_t>(type));
  list.reserve(count);
  for (uint64_t i = 0; i < count; ++i) {
    if constexpr (Plain<Desc>) {
      list.addDesc(reader.get<Desc>());
    } else {
      const auto range = reader.get<nixlBasicDesc>();
      list.emplace(range, std::string(reader.getText()));
    }
  }
  reader.require(reader.rest().empty());
  return list;
}

template std::string encodeDescs(const nixl_xfer_dlist_t&);
template std::string encodeDescs(const nixl_reg_dlist_t&);
template std::string encodeDescs(const nixl_stride_dlist_t&);
template nixl_xfer_dlist_t decodeDescs(std::string_view);
template nixl_reg_dlist_t decodeDescs(std::string_view);
template nixl_stride_dlist_t decodeDescs(std::string_view);

}  // namespace sluice
