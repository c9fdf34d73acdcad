// Settings come from the environment, else from a top-level key of the same name in one TOML file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

class Settings {
 public:
  // Reads the first of $NIXL_CONFIG_FILE, ~/.nixl.cfg and /etc/nixl.cfg, if there is one.
  Settings();
  ~Settings();

  // Each gives nothing for a setting that is not set, and throws for a value of the wrong kind.
  std::optional<std::string> text(const char* name) const;
  std::optional<bool> flag(const char* name) const;
  std::optional<double> number(const char* name, double least, double most) const;
  std::optional<unsigned> count(const char* name, unsigned least, unsigned most) const;

 private:
  struct File;
  std::unique_ptr<File> file_;
};

// A comma list as UCX writes them: after ^ it names what to leave out. The words are in lower case.
struct NameList {
  std::vector<std::string> words;
  bool negated = false;

  static NameList parse(std::string_view value);
};

// For settings and back-end parameters alike; `name` is for the error message.
bool parseFlag(std::string_view name, std::string_view value);
double parseNumber(std::string_view name, std::string_view value, double least, double most);
uint64_t parseCount(std::string_view name, std::string_view value, uint64_t least, uint64_t most);

}  // namespace sluice
