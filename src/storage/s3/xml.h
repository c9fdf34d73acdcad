// The little XML that S3 and STS speak.
#pragma once

#include <pugixml.hpp>
#include <string>

#include "base/error.h"

namespace sluice::storage::s3 {

class Xml {
 public:
  explicit Xml(const std::string& text) { document_.load_buffer(text.data(), text.size()); }

  bool has(const char* name) const { return !first(name).empty(); }
  std::string text(const char* name) const { return first(name).child_value(); }

  // Of an error, only these two parts: others may repeat the request with its token.
  std::string complaint(long status) const {
    const std::string code = text("Code");
    return fmt::format("status {}{}", status,
                       code.empty() ? "" : ", " + inQuotes(code + ": " + text("Message")));
  }

 private:
  pugi::xml_node first(std::string_view name) const {
    return document_.find_node([&](const pugi::xml_node& node) { return node.name() == name; });
  }

  pugi::xml_document document_;
};

}  // namespace sluice::storage::s3
