// This host's network interfaces, and which of them an agent may use.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/settings.h"
#include "base/sync.h"
#include "net/ip.h"

namespace sluice::tcp {

// As the speed of a tunnel or a bridge, whose own figure means nothing: it is used only if nothing else
// works.
inline constexpr uint32_t kLastResort = 1;

// One address of an interface that is up.
struct Interface {
  std::string name;
  uint32_t index;
  uint32_t megabits;  // a second; 0 where the driver does not say
  Ip ip;
  Ip mask;
  bool allowed;
};

class Interfaces {
 public:
  using List = std::vector<Interface>;

  // Reads UCX_NET_DEVICES.
  explicit Interfaces(const Settings& settings);

  // As of a moment ago: interfaces come and go, and some clients ask for metadata for every tensor.
  std::shared_ptr<const List> list() const;
  // Whether a caller may come in at this address of ours.
  bool accepts(const Ip& local) const;

 private:
  List look() const;

  NameList devices_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const List> list_;
  mutable Instant listedAt_;
};

}  // namespace sluice::tcp
