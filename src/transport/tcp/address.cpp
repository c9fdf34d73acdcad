#include "transport/tcp/address.h"

#include <algorithm>
#include <map>

#include "base/codec.h"

namespace sluice::tcp {
namespace {

// Each is dialled, and a node of a cluster can have thousands.
constexpr size_t kMostEntries = 64;
constexpr size_t kMostOfOneKind = 4;  // of one family on one interface

uint32_t slowerOf(uint32_t first, uint32_t second) {
  return first == 0 || second == 0 ? first + second : std::min(first, second);
}

template <class Test>
std::vector<const Interface*> select(const Interfaces::List& list, Test test) {
  std::vector<const Interface*> found;
  for (const Interface& each : list) {
    if (test(each)) found.push_back(&each);
  }
  return found;
}

}  // namespace

Address Address::of(const Interfaces::List& interfaces, std::string scope, uint16_t port) {
  Address address{.scope = std::move(scope), .port = port, .entries = {}};
  std::map<std::pair<uint32_t, bool>, size_t> counts;
  for (const Interface& each : interfaces) {
    if (each.allowed && ++counts[{each.index, each.ip.isV4()}] <= kMostOfOneKind &&
        address.entries.size() < kMostEntries)
      address.entries.push_back({each.ip, each.index, each.megabits});
  }
  return address;
}

std::string Address::encode() const {
  Writer writer;
  writer.put(version);
  writer.putText(scope);
  writer.put(port);
  writer.put<uint64_t>(entries.size());
  for (const Entry& entry : entries) writer.put(entry);
  return writer.bytes();
}

Address Address::decode(std::string_view bytes) {
  Reader reader(bytes, "the metadata");
  Address address;
  address.version = reader.get<uint32_t>();
  if (address.version != kWireVersion) return address;
  address.scope = reader.getText();
  address.port = reader.get<uint16_t>();
  const uint64_t count = reader.getCount(sizeof(Entry));
  reader.require(count <= kMostEntries);
  while (address.entries.size() < count) address.entries.push_back(reader.get<Entry>());
  return address;
}

std::vector<Way> Address::waysFrom(const Interfaces::List& ours, std::string_view ourScope) const {
  const bool narrowed = !select(ours, [](const Interface& each) { return !each.allowed; }).empty();
  std::vector<Way> ways;
  for (const Entry& entry : entries) {
    const Ip& target = entry.ip;
    if (target.isLoopback() != (scope == ourScope)) continue;
    Way way{{}, target, port, entry.interface, entry.megabits};
    if (target.isLoopback()) {
      ways.push_back(way);
      continue;
    }
    // An address that this host has too, such as Docker's bridge, would lead back here.
    if (!select(ours, [&](const Interface& each) { return each.ip == target; }).empty()) continue;

    const auto onLink = [&](const Interface& each) { return each.ip.sharesSubnet(target, each.mask); };
    const auto neighbours = select(ours, [&](const Interface& each) { return each.allowed && onLink(each); });
    if (!neighbours.empty()) {
      // Where both hosts have several interfaces on one subnet, they pair off. The source address picks the
      // interface only under routing rules by source, which such hosts need anyway.
      const auto earlier = std::count_if(ways.begin(), ways.end(), [&](const Way& each) {
        return each.targetInterface != entry.interface &&
               each.target.sharesSubnet(target, neighbours[0]->mask);
      });
      const Interface& partner = *neighbours[earlier % neighbours.size()];
      if (narrowed || neighbours.size() > 1) way.source = partner.ip;
      way.megabits = slowerOf(way.megabits, partner.megabits);
    } else if (narrowed) {
      const auto sources = select(ours, [&](const Interface& each) {
        return each.allowed && !each.ip.isLoopback() && each.ip.isV4() == target.isV4();
      });
      if (sources.empty() || !select(ours, onLink).empty()) continue;
      way.source = sources[ways.size() % sources.size()]->ip;
    }
    ways.push_back(way);
  }
  return ways;
}

}  // namespace sluice::tcp
