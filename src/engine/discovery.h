#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "engine/peers.h"
#include "engine/service_thread.h"
#include "nixl_params.h"

namespace sluice {

// An agent's metadata services: its listener and calls to others', and its store if it has one. A call with
// an empty endpoint goes to the store. None waits for the network.
class Discovery final : private Subscriber {
 public:
  // `describe` gives the agent's metadata as of now.
  Discovery(const Host& host, Peers& peers, const nixlAgentConfig& config,
            std::function<Metadata()> describe);
  ~Discovery() { stop(); }

  void start();
  // Gives what is queued a moment to leave.
  void stop();

  uint16_t listenPort() const;

  void send(const Endpoint& to, const std::string& label, std::string blob);
  void fetch(const Endpoint& from, const std::string& name, const std::string& label);
  void invalidate(const Endpoint& at);
  // Before the user removes a peer, so that no earlier fetch brings it back.
  void unfollow(std::string_view name);
  // Throws if a fetch of this name was refused.
  void requireNotRefused(std::string_view name);

 private:
  struct Refusal {
    std::string cause;
    bool reported = false;
  };
  using EarlyParts = std::map<std::string, Metadata>;  // by label; they came before the connection data

  Own own() override;
  void load(std::string_view blob) override { peers_.load(Metadata::decode(blob)); }
  void loadAnswer(const Endpoint& from, const std::string& name, std::string_view blob) override;
  bool loadStored(const std::string& name, const std::string& label, std::string_view blob,
                  uint64_t instance) override;
  void unload(const std::string& name, uint64_t instance) override { peers_.removeInstance(name, instance); }
  void refused(const Endpoint& where, const std::string& name, const std::string& cause) override;

  ServiceThread& serviceFor(const Endpoint& endpoint);
  void reportRefusalBy(const Endpoint& endpoint);

  Peers& peers_;
  const std::function<Metadata()> describe_;
  uint16_t listenPort_ = 0;

  Mutex mutex_;
  std::map<std::string, EarlyParts, std::less<>> followed_;  // fetched and not removed since, by name
  std::set<std::tuple<Endpoint, std::string, std::string>> queuedFetches_;
  std::map<std::string, Refusal, std::less<>> refusedNames_;
  std::map<Endpoint, std::string> refusedSends_;
  std::map<Endpoint, std::string> loggedRefusals_;

  std::atomic<bool> stopping_{false};
  std::optional<ServiceThread> listener_;
  std::optional<ServiceThread> store_;
};

}  // namespace sluice
