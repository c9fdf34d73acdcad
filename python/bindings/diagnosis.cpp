// What `sluice doctor` and `sluice demo` cannot learn through the agent's API.

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../../tools/nixlbench/models.h"
#include "bindings.h"
#include "engine/metadata.h"
#include "transport/tcp/address.h"

namespace sluice::python {

void bindDiagnosis(nb::module_& module) {
  // The setting that rules out a path named as in SLUICE_TRANSPORTS, or "".
  module.def("_ruled_out_by", [](const std::string& name) {
    const PathPolicy policy = PathPolicy::read(Settings());
    return policy.allowed & pathsNamed(name) ? "" : policy.setting;
  });

  // The name, the layers, the KV heads and the size of a head.
  module.def("_models", [] {
    std::vector<std::tuple<std::string, uint64_t, uint64_t, uint64_t>> models;
    models.reserve(nixlbench::kModels.size());
    for (const auto& [name, layers, heads, values] : nixlbench::kModels)
      models.emplace_back(name, layers, heads, values);
    return models;
  });

  // The port, and the addresses that other hosts dial with their links' megabits a second, or 0.
  module.def("_tcp_address", [](const nb::bytes& metadata) {
    const Contact contact = Metadata::decode({metadata.c_str(), metadata.size()}).contact.value();
    const auto address = tcp::Address::decode(contact.addresses.at("tcp"));
    std::vector<std::pair<std::string, uint32_t>> entries;
    for (const tcp::Address::Entry& entry : address.entries) {
      if (!entry.ip.isLoopback())
        entries.emplace_back(entry.ip.text(), entry.megabits == tcp::kLastResort ? 0 : entry.megabits);
    }
    return std::pair(address.port, entries);
  });
}

}  // namespace sluice::python
