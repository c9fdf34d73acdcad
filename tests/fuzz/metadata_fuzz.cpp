// A peer's metadata, and what reads its parts. No agent loads it, since that would dial its addresses.
#include <arpa/inet.h>

#include <algorithm>

#include "engine/metadata.h"
#include "fuzz/harness.h"
#include "transport/tcp/address.h"

namespace sluice::fuzz {
namespace {

Ip ipOf(const char* text) {
  Ip ip;
  inet_pton(AF_INET6, text, ip.bytes.data());
  return ip;
}

// A host with two interfaces on one subnet. `narrowed` rules a third out, as UCX_NET_DEVICES can.
tcp::Interfaces::List interfaces(bool narrowed) {
  static const Ip mask = ipOf("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00");
  return {{"lo", 1, 100000, ipOf("::ffff:127.0.0.1"), mask, true},
          {"eth0", 2, 25000, ipOf("::ffff:192.0.2.1"), mask, true},
          {"eth1", 3, 10000, ipOf("::ffff:192.0.2.2"), mask, true},
          {"eth2", 4, 1000, ipOf("2001:db8::1"), mask, !narrowed}};
}

void checkAddress(std::string_view bytes) {
  const auto address = parsed([&] { return tcp::Address::decode(bytes); });
  if (!address || address->version != tcp::kWireVersion) return;
  expect(bytes.starts_with(address->encode()), "an address encodes as it came");
  for (const bool narrowed : {false, true}) {
    const auto ways = address->waysFrom(interfaces(narrowed), "here");
    expect(ways.size() <= address->entries.size(), "an entry gives one way at most");
    for (const tcp::Way& way : ways)
      expect(way.target.isLoopback() == (address->scope == "here"), "loopback is for this host alone");
  }
}

void checkRegions(const RegionSnapshot& snapshot) {
  const RegionSnapshot known{.version = 2, .complete = false, .entries = {{{0x1000, 0x1000, 0}, 0}}};
  PeerRegions regions;
  PeerRegions reordered;
  for (const RegionSnapshot* each : {&known, &snapshot}) regions.merge(*each);
  for (const RegionSnapshot* each : {&snapshot, &known, &snapshot}) reordered.merge(*each);

  const Range& knownRange = known.entries[0].range;
  const bool mayContradict = snapshot.version == known.version;  // which no owner does
  expect(mayContradict || regions.locate(knownRange).has_value() == reordered.locate(knownRange).has_value(),
         "the order of snapshots does not matter");
  if (snapshot.version == 0) return;  // of an owner that never had a region
  for (const auto& entry : snapshot.entries) {
    const auto found = regions.locate(entry.range);
    expect(found && found->region.covers(entry.range), "a listed region is found");
  }
}

void checkBlob(std::string_view blob) {
  const auto metadata = parsed([&] { return Metadata::decode(blob); });
  if (!metadata) return;
  const std::string encoded = metadata->encode();
  expect(Metadata::decode(encoded).encode() == encoded, "metadata survives a round trip");
  checkRegions(metadata->regions);
  if (!metadata->contact) return;
  for (const auto& [transport, address] : metadata->contact->addresses) checkAddress(address);
}

}  // namespace

void run(std::string_view bytes) {
  static const std::string model = Metadata().encode();
  checkBlob(bytes);
  checkBlob(sealLike(model, bytes));
  checkAddress(bytes);  // here it can grow without its length having to match
}

}  // namespace sluice::fuzz
