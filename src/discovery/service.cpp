#include "discovery/service.h"

namespace sluice {

std::string keyPart(std::string_view text) {
  std::string part;
  for (const unsigned char letter : text) {
    letter < '"' || letter == '/' || letter == '%' ? part += fmt::format("%{:02X}", letter)
                                                   : part += static_cast<char>(letter);
  }
  return part;
}

}  // namespace sluice
