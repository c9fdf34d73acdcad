// Serialized descriptors and lists of each kind, and the fields of nixlSerDes.
#include "fuzz/harness.h"
#include "memory/desc_codec.h"
#include "utils/serdes/serdes.h"

namespace sluice::fuzz {
namespace {

template <class Desc>
void checkDescriptor(const std::string& blob) {
  const Desc desc(blob);
  expect(Desc(desc.serialize()) == desc, "a descriptor survives a round trip");
}

template <class Desc>
void checkList(std::string_view blob) {
  const auto list = parsed([&] { return decodeDescs<Desc>(blob); });
  if (!list) return;
  expect(encodeDescs(*list) == blob, "a list encodes as it came");
  nixlSerDes fields;
  list->serialize(&fields);
  expect(nixlDescList<Desc>(&fields) == *list, "a list survives nixlSerDes");
}

// Whatever can be read must be what writing it again gives.
void checkFields(const std::string& blob) {
  nixlSerDes in;
  if (in.importStr(blob) != NIXL_SUCCESS) return;
  nixlSerDes out;
  while (in.getBufLen("text") >= 0 || in.getBufLen("buf") >= 0) {
    if (const ssize_t size = in.getBufLen("buf"); size >= 0) {
      std::string value(size, '\0');
      expect(in.getBuf("buf", value.data(), size + 1) == NIXL_ERR_MISMATCH, "a wrong length is refused");
      expect(in.getStr("text").empty(), "a wrong tag gives nothing");
      expect(in.getBuf("buf", value.data(), size) == NIXL_SUCCESS, "a refusal stays on the field");
      out.addBuf("buf", value.data(), size);
    } else {
      out.addStr("text", in.getStr("text"));
    }
  }
  expect(blob.starts_with(out.exportStr()), "fields encode as they came");
  const nixl_xfer_dlist_t blocks(&in);
  const nixl_reg_dlist_t regions(&in);
  const nixl_stride_dlist_t runs(&in);
}

}  // namespace

void run(std::string_view bytes) {
  static const std::string model = encodeDescs(nixl_xfer_dlist_t(DRAM_SEG));
  const std::string raw(bytes);
  checkDescriptor<nixlBasicDesc>(raw);
  checkDescriptor<nixlBlobDesc>(raw);
  checkDescriptor<nixlRemoteDesc>(raw);
  checkDescriptor<nixlStrideDesc>(raw);
  for (const std::string& blob : {raw, sealLike(model, bytes)}) {
    checkList<nixlBasicDesc>(blob);
    checkList<nixlBlobDesc>(blob);
    checkList<nixlStrideDesc>(blob);
  }
  checkFields(raw);
}

}  // namespace sluice::fuzz
