#include "arguments.h"

#include <cmath>

#include "base/error.h"
#include "memory/pages.h"

namespace sluice::python {
namespace {

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

nb::str decode(std::string_view bytes, const char* errors) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), errors)));
}

int64_t indexOf(nb::handle item) {
  if (PyLong_CheckExact(item.ptr())) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
    return overflow == 0 ? value : INT64_MAX;
  }
  if (PyFloat_Check(item.ptr())) {  // numpy makes floats of integers that were joined with an empty list
    const double value = PyFloat_AS_DOUBLE(item.ptr());
    if (value == std::trunc(value) && std::abs(value) < 1e18) return static_cast<int64_t>(value);
  } else if (PyIndex_Check(item.ptr()) && !PyBool_Check(item.ptr())) {
    const Py_ssize_t value = PyNumber_AsSsize_t(item.ptr(), nullptr);  // clamps, so it stays out of range
    if (value == -1 && PyErr_Occurred()) throw nb::python_error();
    return value;
  }
  throw nb::value_error(
      fmt::format("indices must be whole numbers in one dimension, not {}", nb::repr(item).c_str()).c_str());
}

}  // namespace

void Text::convert(nb::handle object) {
  if (PyUnicode_Check(object.ptr())) {
    Py_ssize_t size = 0;
    if (const char* utf8 = PyUnicode_AsUTF8AndSize(object.ptr(), &size)) {
      view_ = {utf8, static_cast<size_t>(size)};
      return;
    }
    PyErr_Clear();
    copy_ = checked(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogateescape"));
  } else if (PyBytes_Check(object.ptr()) || PyByteArray_Check(object.ptr()) ||
             PyMemoryView_Check(object.ptr())) {
    copy_ = checked(PyBytes_FromObject(object.ptr()));
  } else {
    throw nb::type_error(fmt::format("expected str or bytes, not {}", nb::inst_name(object).c_str()).c_str());
  }
  view_ = Text(copy_).view();
}

nb::str strOf(std::string_view bytes) {
  return decode(bytes, "surrogateescape");
}
nb::str readableStrOf(std::string_view bytes) {
  return decode(bytes, "backslashreplace");
}

Buffer::Buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) && PyObject_GetBuffer(object.ptr(), &view_, PyBUF_RECORDS_RO) != 0) {
    throw nb::python_error();
  }
}

Buffer::~Buffer() {
  PyBuffer_Release(&view_);
}

bool Buffer::isPlainArrayOf(size_t integerBytes) const {
  if (!*this || static_cast<size_t>(view_.itemsize) != integerBytes) return false;
  std::string_view format = view_.format;
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  return format.size() == 1 && format.find_first_of("iIlLqQnN") == 0 && PyBuffer_IsContiguous(&view_, 'C') &&
         addressOf(view_.buf) % integerBytes == 0;
}

void Buffer::requireColumns(size_t columns) const {
  if (isPlainArrayOf(sizeof(uint64_t)) && view_.ndim == 2 && static_cast<size_t>(view_.shape[1]) == columns)
    return;
  throw nb::value_error(
      fmt::format("descs must be a C-contiguous Nx{} array of uint64 or int64", columns).c_str());
}

IndexArgument::IndexArgument(nb::handle object) : buffer_(object) {
  if (buffer_ && buffer_->ndim != 1) throw nb::value_error("an array of indices must be 1D");
  if (buffer_.isPlainArrayOf(sizeof(int32_t))) {
    indices_ = std::span(static_cast<const int32_t*>(buffer_->buf), buffer_->shape[0]);
  } else if (buffer_.isPlainArrayOf(sizeof(int64_t))) {
    indices_ = std::span(static_cast<const int64_t*>(buffer_->buf), buffer_->shape[0]);
  } else {
    const bool isArray = !PyList_Check(object.ptr()) && nb::hasattr(object, "tolist");
    const nb::object items =
        checked(PySequence_Tuple((isArray ? object.attr("tolist")() : nb::borrow(object)).ptr()));
    converted_.reserve(nb::len(items));
    for (const nb::handle item : nb::borrow<nb::tuple>(items)) converted_.push_back(indexOf(item));
    indices_ = std::span<const int64_t>(converted_);
  }
}

}  // namespace sluice::python
