// Descriptor lists as bytes, for nixlSerDes and for pickling.
#pragma once

#include <string>
#include <string_view>

#include "nixl_descriptors.h"

namespace sluice {

template <class Desc>
std::string encodeDescs(const nixlDescList<Desc>& list);

// Throws NIXL_ERR_MISMATCH for bytes that are cut, damaged or another kind of list.
template <class Desc>
nixlDescList<Desc> decodeDescs(std::string_view bytes);

}  // namespace sluice
