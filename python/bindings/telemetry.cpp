// The ring's reader, and the snapshots that `sluice top` shows.

#include "sluice/telemetry.h"

#include <fcntl.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "bindings.h"
#include "telemetry/snapshot.h"

namespace sluice::python {
namespace {

using namespace telemetry;

nb::dict described(const Traffic& traffic) {
  nb::dict fields;
  fields["read"] = traffic.bytes[NIXL_READ];
  fields["write"] = traffic.bytes[NIXL_WRITE];
  fields["stalls"] = traffic.stalls;
  fields["reconnects"] = traffic.reconnects;
  return fields;
}

nb::dict described(const Snapshot::Traffics& list) {
  nb::dict byName;
  for (const auto& [name, traffic] : list) byName[strOf(name)] = described(traffic);
  return byName;
}

nb::object snapshotIn(const std::filesystem::path& path) {
  const Fd file = Fd::open(path, O_RDONLY | O_NONBLOCK);
  const auto snapshot = file ? Snapshot::read(file) : std::nullopt;
  if (!snapshot) return nb::none();
  nb::dict sums = described(snapshot->totals.all);
  for (uint32_t type = 0; type < kEventTypes; ++type) sums[kEventNames[type]] = snapshot->totals.sums[type];
  nb::dict fields;
  fields["id"] = snapshot->id;
  fields["time"] = static_cast<double>(snapshot->takenAt) / 1e9;
  fields["name"] = strOf(snapshot->agent);
  fields["sums"] = sums;
  fields["paths"] = described(snapshot->paths);
  fields["peers"] = described(snapshot->peers);
  return fields;
}

}  // namespace

void bindTelemetry(nb::module_& module) {
  nb::class_<TelemetryReader>(module, "TelemetryReader", "The one reader of an agent's telemetry ring file.")
      .def(
          "__init__",
          [](TelemetryReader* self, const std::filesystem::path& path) { new (self) TelemetryReader(path); },
          nb::arg("path"))
      .def(
          "take",
          [](TelemetryReader& self) {
            std::vector<std::pair<std::string, uint64_t>> events;
            for (const TelemetryEvent& event : self.take())
              events.emplace_back(telemetryEventName(event.type), event.value);
            return events;
          },
          "Takes out the events that have come, as names and values.");
  module.attr("_BOARD_NAME") = kBoardName;
  module.def("_snapshot_in", snapshotIn, nb::sig("def _snapshot_in(path: str, /) -> typing.Any"));
}

}  // namespace sluice::python
