#pragma once

#include <map>
#include <set>

#include "discovery/etcd/client.h"
#include "discovery/etcd/layout.h"

namespace sluice::etcd {

// Keeps an agent's own keys in etcd, whatever happens to etcd.
class Publisher {
 public:
  Publisher(Client& client, const Keys& keys, const ServiceContext& context, std::chrono::seconds leaseLife)
      : client_(client), keys_(keys), context_(context), leaseLife_(leaseLife) {}

  void publish(const std::string& label, std::string blob);
  void withdraw();
  void leave() { leaving_ = true; }

  // Both throw as the client does.
  void work();
  void heartbeat();

  bool pending() const { return !changed_.empty() || tombstoneDue_ || (leaving_ && lease_ != 0); }
  bool idle() const { return blobs_.empty() && !withdrawn_; }

 private:
  std::optional<uint64_t> currentOwner();
  void changeAll();
  void takeLease();
  void dropLease();
  void put(const std::string& label);

  Client& client_;
  const Keys& keys_;
  const ServiceContext& context_;
  const std::chrono::seconds leaseLife_;

  Lease lease_ = 0;
  std::map<std::string, std::string> blobs_;  // by label
  std::set<std::string> changed_;
  bool yielded_ = false;  // a namesake has the name
  bool withdrawn_ = false;
  bool tombstoneDue_ = false;
  bool leaving_ = false;
};

}  // namespace sluice::etcd
