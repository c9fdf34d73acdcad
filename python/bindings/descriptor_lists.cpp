#include "descriptor_lists.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "arguments.h"
#include "base/error.h"
#include "bindings.h"
#include "gil.h"
#include "memory/desc_codec.h"
#include "memory/pages.h"

namespace sluice::python {
namespace {

using namespace nb::literals;

template <class Desc>
constexpr bool kHasText = !std::is_same_v<Desc, nixlBasicDesc>;

uint64_t fieldOf(nb::handle tuple, Py_ssize_t position) {
  const nb::object number = nb::steal(PyNumber_Index(PyTuple_GET_ITEM(tuple.ptr(), position)));
  const uint64_t value = number.is_valid() ? PyLong_AsUnsignedLongLong(number.ptr()) : UINT64_MAX;
  if (value != UINT64_MAX || !PyErr_Occurred()) return value;
  PyErr_Clear();
  const std::string cause =
      fmt::format("a descriptor's address, length and device must be integers from 0 to 2**64 - 1: {}",
                  nb::repr(tuple).c_str());
  throw number.is_valid() ? nb::value_error(cause.c_str()) : nb::type_error(cause.c_str());
}

template <class Desc>
Desc descOf(nb::handle item) {
  constexpr Py_ssize_t kFields = kHasText<Desc> ? 4 : 3;
  if (!PyTuple_Check(item.ptr())) {
    throw nb::type_error(
        fmt::format("a descriptor must be a tuple, not {}", nb::inst_name(item).c_str()).c_str());
  }
  if (PyTuple_GET_SIZE(item.ptr()) != kFields) {
    throw nb::value_error(
        fmt::format("a descriptor of this list has {} items: {}", kFields, nb::repr(item).c_str()).c_str());
  }
  const nixlBasicDesc range{fieldOf(item, 0), fieldOf(item, 1), fieldOf(item, 2)};
  if constexpr (kHasText<Desc>) {
    return {range, std::string(Text(PyTuple_GET_ITEM(item.ptr(), 3)).view())};
  } else {
    return range;
  }
}

nb::tuple tupleOf(const nixlBasicDesc& desc) {
  return nb::make_tuple(desc.addr, desc.len, desc.devId);
}
nb::tuple tupleOf(const nixlBlobDesc& desc) {
  return nb::make_tuple(desc.addr, desc.len, desc.devId, bytesObjectOf(desc.metaInfo));
}
nb::tuple tupleOf(const nixlRemoteDesc& desc) {
  return nb::make_tuple(desc.addr, desc.len, desc.devId, strOf(desc.remoteAgent));
}

template <class Desc>
nixlDescList<Desc> listWithRoom(nixl_mem_t type, size_t count) {
  requireDescriptorCount(count);
  nixlDescList<Desc> list(type);
  list.reserve(count);
  preferHugePages(std::to_address(list.begin()), count * sizeof(Desc));
  return list;
}

template <class Desc>
nixlDescList<Desc> blankList(nixl_mem_t type, size_t size) {
  auto list = listWithRoom<Desc>(type, size);
  list.resize(size);
  return list;
}

template <class Desc>
nixlDescList<Desc> listOf(nixl_mem_t type, nb::handle descs) {
  // A size as numpy's integer, which the overload for sizes does not get.
  if (PyIndex_Check(descs.ptr()) && !PySequence_Check(descs.ptr())) {
    return blankList<Desc>(type, nb::cast<size_t>(descs));
  }
  if (const Buffer array(descs); array && !std::is_same_v<Desc, nixlRemoteDesc>) {
    const auto rows = array.rows<nixlBasicDesc>();
    const GilScope gil;
    auto list = listWithRoom<Desc>(type, rows.size());
    for (const nixlBasicDesc& row : rows) list.emplace(row.addr, row.len, row.devId);
    return list;
  }
  auto list = listWithRoom<Desc>(type, nb::len(descs));
  for (const nb::handle item : descs) list.addDesc(descOf<Desc>(item));
  return list;
}

template <class Desc>
size_t positionIn(const SharedList<Desc>& list, int64_t index) {
  if (index < -list->descCount() || index >= list->descCount()) {
    throw nb::index_error(
        fmt::format("index {} is outside a list of {} descriptors", index, list->descCount()).c_str());
  }
  return index < 0 ? index + list->descCount() : index;
}

template <class Desc>
nb::class_<SharedList<Desc>> bindList(nb::module_& module, const char* name) {
  using Self = SharedList<Desc>;
  const auto append = [](Self& self, nb::handle desc) {
    const Desc added = descOf<Desc>(desc);
    self.edit().addDesc(added);
  };
  nb::class_<Self> bound(module, name, nb::is_weak_referenceable());
  bound
      .def(
          "__init__",
          [](Self* self, nixl_mem_t type, size_t size) { new (self) Self(blankList<Desc>(type, size)); },
          "type"_a, "init_size"_a = 0)
      .def(
          "__init__",
          [](Self* self, nixl_mem_t type, nb::handle descs) { new (self) Self(listOf<Desc>(type, descs)); },
          "type"_a, "descs"_a)
      .def("getType", [](const Self& self) { return self->getType(); })
      .def("descCount", [](const Self& self) { return self->descCount(); })
      .def("isEmpty", [](const Self& self) { return self->isEmpty(); })
      .def(
          "__eq__", [](const Self& self, const Self& other) { return *self.snapshot() == *other.snapshot(); },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__getitem__", [](const Self& self,
                             int64_t index) { return tupleOf((*self.snapshot())[positionIn(self, index)]); })
      .def("__setitem__",
           [](Self& self, int64_t index, nb::handle desc) {
             const Desc replacement = descOf<Desc>(desc);
             self.edit()[positionIn(self, index)] = replacement;
           })
      .def("addDesc", append)
      .def("append", append)
      .def("remDesc", [](Self& self, int index) { self.edit().remDesc(index); })
      .def("clear", [](Self& self) { self.edit().clear(); })
      .def("print", [](const Self& self) { nb::print(readableStrOf(self->to_string())); });
  nb::setattr(bound, "__hash__", nb::none());
  return bound;
}

// What the transfer and registration lists have beyond the remote one.
template <class Desc>
nb::class_<SharedList<Desc>> bindLocalList(nb::module_& module, const char* name) {
  using Self = SharedList<Desc>;
  return bindList<Desc>(module, name)
      .def("index",
           [](const Self& self, nb::handle desc) {
             const Desc wanted = descOf<Desc>(desc);
             const int index = self->getIndex(wanted);
             if (index < 0) fail(NIXL_ERR_NOT_FOUND, "the list does not hold {}", describe(wanted));
             return index;
           })
      .def("__getstate__",
           [](const Self& self) {
             const auto list = self.snapshot();
             return bytesObjectOf(withGilScope([&] { return encodeDescs(*list); }));
           })
      .def("__setstate__", [](Self& self, const nb::bytes& state) {
        const Text bytes(state);
        new (&self) Self(withGilScope([&] { return decodeDescs<Desc>(bytes.view()); }));
      });
}

}  // namespace

void bindDescriptorLists(nb::module_& module) {
  bindLocalList<nixlBasicDesc>(module, "nixlXferDList");
  bindLocalList<nixlBlobDesc>(module, "nixlRegDList").def("trim", [](const RegList& self) {
    return XferList(self->trim());
  });
  bindList<nixlRemoteDesc>(module, "nixlRemoteDList");
}

}  // namespace sluice::python
