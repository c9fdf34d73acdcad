#include "transport/transport.h"

#include "base/limits.h"

namespace sluice {

Outcome Inbox::roomFor(std::string_view message, uint64_t unread, std::string_view peer) {
  if (unread + costOf(message) <= kMaxUnreadBytes) return {};
  return {NIXL_ERR_BACKEND,
          fmt::format("agent {} is at the limit of {} bytes of unread notifications: it must read some first",
                      inQuotes(peer), kMaxUnreadBytes)};
}

}  // namespace sluice
