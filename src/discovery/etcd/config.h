#pragma once

#include <string>
#include <vector>

#include "base/settings.h"

namespace sluice::etcd {

// How to reach a cluster.
struct Config {
  std::vector<std::string> endpoints;  // as scheme://host:port
  std::string user;
  std::string password;
  std::string caFile;
  std::string certFile;
  std::string keyFile;

  // `endpoints` is a list, which the setting `source` gave. Throws for a bad value.
  static Config read(const Settings& settings, std::string_view endpoints, const char* source);
};

}  // namespace sluice::etcd
