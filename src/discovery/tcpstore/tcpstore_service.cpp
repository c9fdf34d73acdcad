#include "discovery/tcpstore/tcpstore_service.h"

#include <map>
#include <set>

#include "base/crypto.h"
#include "discovery/retry.h"
#include "discovery/tcpstore/client.h"

namespace sluice {
namespace tcpstore {
namespace {

// The server's own wait would block the connection, so missing keys are polled: often at first, as peers tend
// to publish at about the same time.
constexpr Duration kShortestPoll = 1ms;
constexpr Duration kLongestPoll = 100ms;

Endpoint parseEndpoint(const std::string& text) {
  const size_t colon = text.rfind(':');
  try {
    if (colon == std::string::npos) fail(NIXL_ERR_INVALID_PARAM, "it has no port");
    return Endpoint::of(text.substr(0, colon),
                        static_cast<int>(parseCount("the port", text.substr(colon + 1), 1, UINT16_MAX)));
  } catch (const Error& error) {
    fail(NIXL_ERR_INVALID_PARAM, "NIXL_TCPSTORE_ENDPOINT is {} and must be host:port: {}", inQuotes(text),
         error.what());
  }
}

Duration milliseconds(const Settings& settings, const char* name, unsigned otherwise) {
  return std::chrono::milliseconds(settings.count(name, 1, INT32_MAX).value_or(otherwise));
}

std::string keyOf(std::string_view name, std::string_view label) {
  return fmt::format("/nixl/agents/{}/{}/NULL_AGENT", keyPart(label), keyPart(name));
}

bool fits(const std::string& key) {
  if (key.size() > kMaxKeyBytes)
    log(Level::Error, "the key {} is over a TCPStore's limit of {} bytes", inQuotes(key), kMaxKeyBytes);
  return key.size() <= kMaxKeyBytes;
}

class TcpStoreService final : public Service {
 public:
  TcpStoreService(const ServiceContext& context, const std::string& endpoint)
      : context_(context),
        server_(parseEndpoint(endpoint)),
        keyPatience_(milliseconds(context.settings, "NIXL_TCPSTORE_TIMEOUT_MS", 30000)),
        opPatience_(milliseconds(context.settings, "NIXL_TCPSTORE_OP_TIMEOUT_MS", 5000)),
        retry_("the TCPStore at " + server_.text(), 1s, 500ms) {}

  void publish(const Endpoint& /*to*/, const std::string& label, std::string blob) override {
    const std::string key = keyOf(context_.name, label);
    if (!fits(key)) return;
    published_[key] = std::move(blob);
    changed_.insert(key);
  }

  void withdraw(const Endpoint& /*at*/) override {
    for (const auto& [key, blob] : std::exchange(published_, {})) changed_.insert(key);
  }

  void fetch(const Endpoint& /*from*/, const std::string& name, const std::string& label) override {
    if (!fits(keyOf(name, label))) return;
    wanted_[keyOf(name, label)] = {name, label, Clock::now() + keyPatience_};
    poll_ = {};
    pollAt_ = {};
  }

  void unfollow(const std::string& name) override {
    std::erase_if(wanted_, [&](const auto& entry) { return entry.second.name == name; });
  }

  Status work() override {
    if (Clock::now() >= retry_.due() && (client_ || inUse())) {
      try {
        talk();
        retry_.succeeded();
      } catch (const Error& error) {
        client_.reset();
        if (!context_.stopping) retry_.failed(error.what());
      }
    }
    giveUpOnLateKeys();
    if (!client_)
      return {inUse() ? retry_.due() : Instant::max(), !changed_.empty() && retry_.failures() < 2};
    return {wanted_.empty() ? Instant::max() : pollAt_, false};
  }

  void sleepUntil(Instant due) override { reactor_.dispatchUntil(due); }
  void wake() override { reactor_.wake(); }

  void requireFits(uint64_t bytes) const override {
    if (bytes <= kMaxValueBytes) return;
    fail(NIXL_ERR_INVALID_PARAM,
         "the metadata has {} bytes and a TCPStore takes {}: send it in parts, under labels", bytes,
         kMaxValueBytes);
  }

 private:
  struct Wanted {
    std::string name;
    std::string label;
    Instant deadline;
  };

  bool inUse() const { return !published_.empty() || !changed_.empty() || !wanted_.empty(); }

  // A namesake may have taken a key over, so only a send replaces what is not ours.
  void store(const std::string& key) {
    if (const auto blob = published_.find(key); blob != published_.end()) {
      client_->set(key, blob->second);
      written_[key] = checksum(blob->second);
    } else if (client_->have({key})[0] && checksum(client_->get(key)) == written_[key]) {
      client_->remove(key);
    }
  }

  void talk() {
    if (!client_) {
      client_.emplace(reactor_, server_, opPatience_, context_.stopping);
      for (const auto& [key, blob] : published_) {
        if (!client_->have({key})[0]) changed_.insert(key);  // it has restarted
      }
    }
    if (!changed_.empty()) {
      for (const std::string& key : changed_) store(key);
      client_->confirm();
      changed_.clear();
    }
    if (!wanted_.empty() && Clock::now() >= pollAt_) lookForKeys();
    client_->checkOpen();
  }

  void lookForKeys() {
    std::vector<std::string> keys;
    for (const auto& [key, wanted] : wanted_) keys.push_back(key);
    const std::vector<bool> present = client_->have(keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      const std::string blob = present[i] ? client_->get(keys[i]) : "";
      if (blob.empty()) continue;
      const Wanted wanted = std::move(wanted_.extract(keys[i]).mapped());
      context_.subscriber.loadStored(wanted.name, wanted.label, blob, 0);
    }
    poll_ = std::clamp<Duration>(poll_ * 5 / 4, kShortestPoll, kLongestPoll);
    pollAt_ = Clock::now() + poll_;
  }

  void giveUpOnLateKeys() {
    std::erase_if(wanted_, [&](const auto& entry) {
      const Wanted& wanted = entry.second;
      if (Clock::now() < wanted.deadline) return false;
      log(Level::Error,
          "gave up on the metadata {} of agent {} in the TCPStore at {} after {} s "
          "(NIXL_TCPSTORE_TIMEOUT_MS)",
          inQuotes(wanted.label), inQuotes(wanted.name), server_.text(), Seconds(keyPatience_).count());
      return true;
    });
  }

  const ServiceContext context_;
  const Endpoint server_;
  const Duration keyPatience_;
  const Duration opPatience_;
  Reactor reactor_;
  std::optional<Client> client_;
  Retry retry_;

  // All by key.
  std::map<std::string, std::string> published_;
  std::set<std::string> changed_;
  std::map<std::string, uint64_t> written_;  // checksums
  std::map<std::string, Wanted> wanted_;
  Duration poll_{};
  Instant pollAt_;
};

}  // namespace
}  // namespace tcpstore

std::unique_ptr<Service> createTcpStoreService(const ServiceContext& context, const std::string& endpoint) {
  return std::make_unique<tcpstore::TcpStoreService>(context, endpoint);
}

}  // namespace sluice
