#include "discovery/service.h"

namespace sluice {

std::string keyPart(std::string_view text) {
  std::string part;
  for (const char letter : text)
    letter == '/' ? part += "%2F" : letter == '%' ? part += "%25" : part += letter;
  return part;
}

}  // namespace sluice
