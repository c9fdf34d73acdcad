#pragma once

#include <map>
#include <set>

#include "discovery/etcd/client.h"
#include "discovery/etcd/layout.h"

namespace sluice::etcd {

// Loads and unloads the peers that an agent has fetched, as their keys change.
class Follower {
 public:
  Follower(Client& client, const Keys& keys, const ServiceContext& context)
      : client_(client), keys_(keys), context_(context) {}

  void follow(const std::string& name, const std::string& label);
  void unfollow(const std::string& name);
  bool idle() const { return followed_.empty(); }

  // Throws as the client does.
  void work();
  void refuseAll(const std::string& cause) const;
  // Says once which fetches have gone unanswered for long, and gives the time to look again.
  Instant mentionLate();

 private:
  struct Followed {
    std::string name;
    std::string label;     // empty for the marker
    int64_t revision = 0;  // the latest seen under this watch
  };

  void heed(const Entry& entry);
  std::optional<std::string> assemble(const Followed& followed, const Index& index);

  Client& client_;
  const Keys& keys_;
  const ServiceContext& context_;

  // By key.
  std::map<std::string, Followed> followed_;
  std::set<std::string> unread_;
  std::map<std::string, Instant> awaited_;

  struct Instances {
    uint64_t owner = 0;
    uint64_t loaded = 0;
  };
  std::map<std::string, Instances> instances_;  // by name
};

}  // namespace sluice::etcd
