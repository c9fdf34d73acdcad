#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/settings.h"

namespace sluice::storage::s3 {

// AWS's shared files, ~/.aws/config and ~/.aws/credentials.
class Profiles {
 public:
  using Profile = std::map<std::string, std::string>;  // with keys in lower case, and no empty value

  explicit Profiles(const Settings& settings);

  const std::string& chosenName() const { return chosen_; }
  // Both read the files anew. They throw for a profile that was asked for by name and is missing.
  Profile chosen() const { return named(chosen_); }
  Profile named(const std::string& name) const;

 private:
  std::string configPath_;
  std::string credentialsPath_;
  std::string chosen_;
};

std::optional<std::string> valueIn(const Profiles::Profile& profile, const char* key);
// The first of the variables that is set, without the white space around it.
std::optional<std::string> firstSet(const Settings& settings, std::initializer_list<const char*> names);

}  // namespace sluice::storage::s3
