// Packs tagged fields into one string. They are read back in the order in which they were added.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "nixl_types.h"

class SLUICE_EXPORT nixlSerDes {
 public:
  nixlSerDes();

  nixl_status_t addStr(const std::string& tag, const std::string& str);
  nixl_status_t addBuf(const std::string& tag, const void* buf, ssize_t len);
  std::string exportStr() const;

  nixl_status_t importStr(const std::string& sdbuf);
  std::string getStr(const std::string& tag);       // "" if the next field has another tag
  ssize_t getBufLen(const std::string& tag) const;  // -1 likewise; stays on the field
  nixl_status_t getBuf(const std::string& tag, void* buf, ssize_t len);

 private:
  std::optional<std::string_view> peek(const std::string& tag) const;
  void skip(std::string_view field);

  std::string buffer_;
  size_t position_;
};
