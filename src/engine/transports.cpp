#include "engine/transports.h"

#include <algorithm>

#include "transport/local/local_transport.h"
#include "transport/shm/shm_transport.h"
#include "transport/tcp/tcp_transport.h"

namespace sluice {

void Transports::create(const Host& host, Transport& stores) {
  host_ = &host;
  for (const TransportModule* module : {&kLocalTransport, &kShmTransport, &kTcpTransport}) {
    entries_.push_back({module->name, module->create(host)});
    driven_.push_back(entries_.back().transport.get());
  }
  driven_.push_back(&stores);
}

Contact Transports::contact() const {
  Contact contact{host_->identity.key, host_->paths.allowed, {}};
  for (const Entry& entry : entries_) contact.addresses[entry.name] = entry.transport->address();
  return contact;
}

std::shared_ptr<Channel> Transports::connect(uint64_t instance, const std::string& name,
                                             const Contact& contact) const {
  const Identity peer{instance, name, contact.key};
  for (const Entry& entry : entries_) {
    const auto address = contact.addresses.find(entry.name);
    if (address == contact.addresses.end()) continue;
    if (auto channel = entry.transport->connect(peer, contact.paths & host_->paths.allowed, address->second))
      return channel;
  }
  fail(NIXL_ERR_NOT_SUPPORTED,
       "agent {} offers no transport that reaches it from here: run one version of Sluice on both ends",
       inQuotes(name));
}

bool Transports::hasWork() const {
  return std::any_of(driven_.begin(), driven_.end(), std::mem_fn(&Transport::hasWork));
}

Duration Transports::answerTime() const {
  Duration longest{};
  for (const Entry& entry : entries_) longest = std::max(longest, entry.transport->answerTime());
  return longest;
}

}  // namespace sluice
