// sluice.allocate, and the addresses of Python buffers.

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>

#include <array>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "memory/allocation.h"
#include "memory/pages.h"

namespace sluice::python {
namespace {

// The object behind the memoryview that allocate() returns.
struct AllocationOwner {
  std::shared_ptr<Allocation> allocation;
  size_t bytes;

  AllocationOwner(const AllocationOwner&) = delete;
  AllocationOwner& operator=(const AllocationOwner&) = delete;
  explicit AllocationOwner(size_t size) : allocation(Allocation::create(size)), bytes(size) {}
  ~AllocationOwner() {
    const GilScope gil;
    expectLongWork();
    allocation.reset();
  }
};

int getBuffer(PyObject* self, Py_buffer* view, int flags) {
  const auto* owner = nb::inst_ptr<AllocationOwner>(self);
  return PyBuffer_FillInfo(view, self, owner->allocation->memory().data(),
                           static_cast<Py_ssize_t>(owner->bytes), 0, flags);
}

}  // namespace

void bindMemory(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(getBuffer)}, {0, nullptr}}};
  nb::class_<AllocationOwner>(module, "_Allocation", nb::type_slots(kSlots.data())).def(nb::init<size_t>());

  module.def("_address_of", [](nb::handle object) { return addressOf(Buffer(object)->buf); });
}

}  // namespace sluice::python
