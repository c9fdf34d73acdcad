// Python arguments as C++ views, without copying where that is safe.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "bindings.h"
#include "memory/prepared_list.h"

namespace sluice::python {

// A name or a message: str, bytes or bytearray.
class Text {
 public:
  explicit Text(nb::handle object) {
    if (PyBytes_CheckExact(object.ptr())) {
      view_ = {PyBytes_AS_STRING(object.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(object.ptr()))};
    } else {
      convert(object);
    }
  }

  std::string_view view() const { return view_; }
  std::optional<std::string_view> unlessEmpty() const {
    return view_.empty() ? std::nullopt : std::optional(view_);
  }

 private:
  void convert(nb::handle object);

  std::string_view view_;
  nb::object copy_;
};

// Bytes that are not UTF-8 come back the same through Text.
nb::str strOf(std::string_view bytes);
// For messages to people.
nb::str readableStrOf(std::string_view bytes);
inline nb::bytes bytesObjectOf(std::string_view bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

// The memory of an object with the buffer protocol, such as a numpy array.
class Buffer {
 public:
  explicit Buffer(nb::handle object);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  explicit operator bool() const { return view_.obj != nullptr; }
  const Py_buffer* operator->() const { return &view_; }
  // Native integers of this size, in C order and aligned.
  bool isPlainArrayOf(size_t integerBytes) const;

  // The rows of an N x (fields of Desc) array of 64-bit integers. Throws ValueError for anything else.
  template <class Desc>
  std::span<const Desc> rows() const {
    requireColumns(sizeof(Desc) / sizeof(uint64_t));
    return {static_cast<const Desc*>(view_.buf), static_cast<size_t>(view_.shape[0])};
  }

 private:
  void requireColumns(size_t columns) const;

  Py_buffer view_{};
};

// A 1-D array or a sequence of whole numbers.
class IndexArgument {
 public:
  explicit IndexArgument(nb::handle object);
  const Indices& indices() const { return indices_; }

 private:
  Buffer buffer_;
  std::vector<int64_t> converted_;
  Indices indices_;
};

// A flag, given as anything that has a truth value.
struct Truth {
  bool value = false;
  operator bool() const { return value; }
};

}  // namespace sluice::python

template <>
struct nanobind::detail::type_caster<sluice::python::Truth> {
  NB_TYPE_CASTER(sluice::python::Truth, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const int truth = PyObject_IsTrue(source.ptr());
    if (truth < 0) PyErr_Clear();
    value.value = truth > 0;
    return truth >= 0;
  }
};
