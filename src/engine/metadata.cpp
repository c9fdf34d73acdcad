#include "engine/metadata.h"

#include "base/codec.h"
#include "base/limits.h"

namespace sluice {
namespace {

constexpr Envelope kEnvelope{"SluiceMD", 1, "the metadata"};

void requireWithinLimit(uint64_t bytes) {
  if (bytes <= kMaxMetadataBytes) return;
  fail(NIXL_ERR_INVALID_PARAM,
       "the metadata has {} bytes and the limit is {}: use fewer regions or partial metadata", bytes,
       kMaxMetadataBytes);
}

}  // namespace

std::string Metadata::encode() const {
  requireWithinLimit(regions.entries.size() * sizeof(RegionSnapshot::Entry));
  Writer writer;
  writer.put(instance);
  writer.putText(name);
  writer.put<uint8_t>(contact.has_value());
  if (contact) {
    writer.put(contact->key);
    writer.put(contact->paths);
    writer.put<uint64_t>(contact->addresses.size());
    for (const auto& [transport, address] : contact->addresses) {
      writer.putText(transport);
      writer.putText(address);
    }
  }
  writer.put(regions.version);
  writer.put<uint8_t>(regions.complete);
  writer.put<uint64_t>(regions.entries.size());
  for (const auto& entry : regions.entries) writer.put(entry);

  std::string blob = kEnvelope.seal(writer.bytes());
  requireWithinLimit(blob.size());
  return blob;
}

Metadata Metadata::decode(std::string_view blob) {
  requireWithinLimit(blob.size());
  Reader reader = kEnvelope.open(blob);
  Metadata metadata;
  metadata.instance = reader.get<uint64_t>();
  metadata.name = reader.getText();
  reader.require(!metadata.name.empty() && metadata.name.size() <= kMaxNameBytes);
  if (reader.get<uint8_t>()) {
    Contact& contact = metadata.contact.emplace(Contact{});
    contact.key = reader.get<Token>();
    contact.paths = reader.get<PathSet>();
    for (uint64_t left = reader.getCount(2 * sizeof(uint64_t)); left > 0; --left) {
      const std::string transport(reader.getText());
      contact.addresses[transport] = reader.getText();
    }
  }
  metadata.regions.version = reader.get<uint64_t>();
  metadata.regions.complete = reader.get<uint8_t>();
  metadata.regions.entries.resize(reader.getCount(sizeof(RegionSnapshot::Entry)));
  for (auto& entry : metadata.regions.entries) {
    entry = reader.get<RegionSnapshot::Entry>();
    reader.require(entry.range.len <= UINT64_MAX - entry.range.addr);
  }
  reader.require(reader.rest().empty());
  return metadata;
}

}  // namespace sluice
