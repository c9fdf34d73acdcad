#include "storage/s3/profiles.h"

#define SI_NO_CONVERSION
#include <SimpleIni.h>

#include <cerrno>

#include "base/error.h"
#include "base/text.h"

namespace sluice::storage::s3 {
namespace {

// Says whether the file has one of the sections.
bool addSections(const std::string& path, const std::vector<std::string>& sections,
                 Profiles::Profile& profile) {
  CSimpleIniCaseA file(/*a_bIsUtf8=*/true);
  if (file.LoadFile(path.c_str()) < 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == EACCES) return false;
    failSystem(fmt::format("read {}", inQuotes(path)));
  }
  bool found = false;
  for (const std::string& name : sections) {
    const auto* section = file.GetSection(name.c_str());
    if (!section) continue;
    found = true;
    for (const auto& [key, value] : *section) {
      if (*value != '\0') profile[folded(key.pItem)] = value;
    }
  }
  return found;
}

}  // namespace

std::optional<std::string> valueIn(const Profiles::Profile& profile, const char* key) {
  const auto found = profile.find(key);
  return found == profile.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string> firstSet(const Settings& settings, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = settings.text(name)) return std::string(trimmed(*value));
  }
  return std::nullopt;
}

Profiles::Profiles(const Settings& settings)
    : chosen_(firstSet(settings, {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}).value_or("default")) {
  const std::string home = settings.text("HOME").value_or("");
  const auto path = [&](const char* variable, const char* usual) {
    const std::string given = firstSet(settings, {variable}).value_or(usual);
    return given.starts_with("~/") ? home + given.substr(1) : given;
  };
  configPath_ = path("AWS_CONFIG_FILE", "~/.aws/config");
  credentialsPath_ = path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
}

Profiles::Profile Profiles::named(const std::string& name) const {
  Profile profile;
  const bool configured = addSections(configPath_, {name, "profile " + name}, profile);
  if (!addSections(credentialsPath_, {name}, profile) && !configured && name != "default") {
    fail(NIXL_ERR_BACKEND, "there is no AWS profile {} in {} or {}, or they cannot be read", inQuotes(name),
         inQuotes(configPath_), inQuotes(credentialsPath_));
  }
  return profile;
}

}  // namespace sluice::storage::s3
