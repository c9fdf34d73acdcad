// Where an agent listens, as its metadata tells it, and the ways from here to there.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "transport/tcp/interfaces.h"
#include "transport/tcp/wire.h"

namespace sluice::tcp {

// One that may or may not work.
struct Way {
  Ip source;  // none leaves it to the routing table
  Ip target;
  uint16_t port;
  uint32_t targetInterface;
  uint32_t megabits;  // 0 if unknown
};

struct Address {
  struct Entry {
    Ip ip;
    uint32_t interface;
    uint32_t megabits;
  };

  uint32_t version = kWireVersion;
  std::string scope;  // networkScope()
  uint16_t port = 0;
  std::vector<Entry> entries;

  static Address of(const Interfaces::List& interfaces, std::string scope, uint16_t port);
  std::string encode() const;
  // Of another version, it reads only that.
  static Address decode(std::string_view bytes);

  std::vector<Way> waysFrom(const Interfaces::List& ours, std::string_view ourScope) const;
};

}  // namespace sluice::tcp
