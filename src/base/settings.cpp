#include "base/settings.h"

#include <toml++/toml.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

// `NAME=` is how shells and manifests commonly unset a variable.
std::optional<std::string> filledEnvironment(const char* name) {
  auto value = environment(name);
  return value && !folded(*value).empty() ? value : std::nullopt;
}

std::optional<std::string> configPath() {
  if (auto path = filledEnvironment("NIXL_CONFIG_FILE")) {
    if (access(path->c_str(), R_OK) != 0)
      failSystem(fmt::format("read NIXL_CONFIG_FILE {}", inQuotes(*path)));
    if (std::filesystem::is_directory(*path)) {
      fail(NIXL_ERR_INVALID_PARAM, "NIXL_CONFIG_FILE {} is a folder, not a TOML file", inQuotes(*path));
    }
    return path;
  }
  for (std::string path : {environment("HOME").value_or("") + "/.nixl.cfg", std::string("/etc/nixl.cfg")}) {
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  return std::nullopt;
}

double within(std::string_view name, double value, double least, double most) {
  if (value >= least && value <= most) return value;
  fail(NIXL_ERR_INVALID_PARAM, "{} is {}: use a number from {} to {}", name, value, least, most);
}

uint64_t whole(std::string_view name, double value) {
  const auto count = static_cast<uint64_t>(value);
  if (count != value) fail(NIXL_ERR_INVALID_PARAM, "{} is {}: use a whole number", name, value);
  return count;
}

}  // namespace

struct Settings::File {
  std::string path;
  toml::table table;

  template <class T>
  std::optional<T> get(const char* name, bool (toml::node::*hasKind)() const noexcept,
                       const char* kind) const {
    for (const auto& [key, node] : table) {
      if (folded(key.str()) != folded(name)) continue;
      if ((node.*hasKind)()) return node.template value<T>();
      fail(NIXL_ERR_INVALID_PARAM, "{} in {}, line {}, must be {}", name, path, node.source().begin.line,
           kind);
    }
    return std::nullopt;
  }
};

Settings::Settings() : file_(std::make_unique<File>()) {
  const auto path = configPath();
  if (!path) return;
  file_->path = *path;
  try {
    file_->table = toml::parse_file(*path);
  } catch (const toml::parse_error& error) {
    fail(NIXL_ERR_INVALID_PARAM, "cannot read {} as TOML, line {}: {}", *path, error.source().begin.line,
         error.description());
  }
}

Settings::~Settings() = default;

std::optional<std::string> Settings::text(const char* name) const {
  if (auto value = filledEnvironment(name)) return value;
  return file_->get<std::string>(name, &toml::node::is_string, "a string in quotes");
}

std::optional<bool> Settings::flag(const char* name) const {
  if (const auto value = environment(name)) return parseFlag(name, *value);
  return file_->get<bool>(name, &toml::node::is_boolean, "true or false, without quotes");
}

std::optional<double> Settings::number(const char* name, double least, double most) const {
  if (const auto value = filledEnvironment(name)) return parseNumber(name, *value, least, most);
  const auto value = file_->get<double>(name, &toml::node::is_number, "a number, without quotes");
  return value ? std::optional(within(name, *value, least, most)) : std::nullopt;
}

std::optional<unsigned> Settings::count(const char* name, unsigned least, unsigned most) const {
  const auto value = number(name, least, most);
  return value ? std::optional<unsigned>(whole(name, *value)) : std::nullopt;
}

NameList NameList::parse(std::string_view value) {
  std::string text = folded(value);
  NameList list{{}, text.starts_with('^')};
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter == ',' || letter == '^'; }, ' ');
  std::istringstream words(text);
  for (std::string word; words >> word;) list.words.push_back(word);
  return list;
}

bool parseFlag(std::string_view name, std::string_view value) {
  const std::string word = folded(value);
  for (const char* yes : {"y", "yes", "on", "1", "true", "enable"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"n", "no", "off", "0", "false", "disable"}) {
    if (word == no) return false;
  }
  fail(NIXL_ERR_INVALID_PARAM, "{} is {}: use yes or no", name, inQuotes(value));
}

double parseNumber(std::string_view name, std::string_view value, double least, double most) {
  const std::string word = folded(value);
  const bool hex = word.starts_with("0x");
  const char* end = word.data() + word.size();
  double number = 0;
  const auto result = std::from_chars(word.data() + (hex ? 2 : 0), end, number,
                                      hex ? std::chars_format::hex : std::chars_format::general);
  if (result.ec != std::errc() || result.ptr != end) {
    fail(NIXL_ERR_INVALID_PARAM, "{} is {}: use a plain number from {} to {}", name, inQuotes(value), least,
         most);
  }
  return within(name, number, least, most);
}

uint64_t parseCount(std::string_view name, std::string_view value, uint64_t least, uint64_t most) {
  return whole(name, parseNumber(name, value, least, most));
}

}  // namespace sluice
