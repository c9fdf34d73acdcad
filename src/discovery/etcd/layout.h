// An agent's keys, which all hang on its lease:
//
//   NAMESPACE/AGENT/                the marker: the name's Owner, or after an invalidation a Tombstone
//   NAMESPACE/AGENT/LABEL           metadata, or if that is large its Index
//   NAMESPACE/!parts/AGENT/LABEL/N  the parts of large metadata
//
// Agents watch all keys after the parts, which costs one stream however many peers they follow. A deletion
// means nothing to them, since it may be a lease's end.
#pragma once

#include <optional>
#include <string>

#include "base/codec.h"
#include "base/limits.h"
#include "discovery/service.h"

namespace sluice::etcd {

inline constexpr size_t kMostInlineBytes = 16 * kKiB;
inline constexpr size_t kPartBytes = 512 * kKiB;  // a third of etcd's default limit on a request

// The instance that sent last. Labels that another has left behind do not count.
struct Owner {
  static constexpr std::string_view kMagic = "SluiceOwner";
  uint64_t instance;
};

struct Tombstone {
  static constexpr std::string_view kMagic = "SluiceInvalidated";
  uint64_t instance;
};

struct Index {
  static constexpr std::string_view kMagic = "SluiceParts";
  uint64_t parts;
  uint64_t checksum;  // of the whole, since the next version's parts replace these one by one
};

template <class Record>
std::string valueOf(const Record& record) {
  return std::string(Record::kMagic).append(bytesOf(record));
}

template <class Record>
std::optional<Record> recordIn(std::string_view value) {
  if (!value.starts_with(Record::kMagic) || value.size() != Record::kMagic.size() + sizeof(Record))
    return std::nullopt;
  return Reader(value.substr(Record::kMagic.size()), "the value").get<Record>();
}

struct Keys {
  std::string space;

  std::string firstWatched() const { return space + "/\""; }
  std::string end() const { return space + "0"; }
  std::string marker(std::string_view agent) const { return space + "/" + keyPart(agent) + "/"; }
  std::string label(std::string_view agent, std::string_view name) const {
    return marker(agent) + keyPart(name);
  }
  std::string part(std::string_view agent, std::string_view name, uint64_t number) const {
    return fmt::format("{}/!parts/{}/{}/{}", space, keyPart(agent), keyPart(name), number);
  }
};

}  // namespace sluice::etcd
