// etcd's version 3 API, through its JSON gateway. One thread makes every call but wake().
#pragma once

#include <atomic>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "discovery/etcd/config.h"
#include "http/http.h"

namespace sluice::etcd {

using Lease = int64_t;

struct Entry {
  std::string key;
  std::string value;
  int64_t revision = 0;  // of its last change
};

// Calls block for some seconds at most. They throw on any failure, NIXL_ERR_NOT_ALLOWED if it is about
// credentials, and failOver() must follow.
class Client {
 public:
  static constexpr size_t kMostKeysAtOnce = 128;  // etcd's default for a transaction

  Client(Config config, const std::atomic<bool>& stopping)
      : config_(std::move(config)), stopping_(stopping) {}

  const std::vector<std::string>& endpoints() const { return config_.endpoints; }
  const std::string& endpoint() const { return config_.endpoints[current_]; }
  // Ends the watch, and turns to the next endpoint.
  void failOver();

  // Calls get more time after each round of failures, until this.
  void noteHealthy() { failures_ = 0; }

  // Other calls renew the latest lease when that is due, so that a long run of them does not lose it.
  Lease grant(std::chrono::seconds life);
  bool renew(Lease lease);  // false if it has ended
  void revoke(Lease lease);

  void put(std::span<const Entry> entries, Lease lease);  // all or none
  // Those of the keys that exist.
  std::vector<Entry> get(std::span<const std::string> keys);

  // Returns once every later put in this range of keys will show in takePuts(). There is one watch at a time.
  void watch(const std::string& first, const std::string& end);
  bool watching() const { return watch_ != nullptr; }
  // Does not block.
  std::vector<Entry> takePuts();

  void sleepUntil(Instant due) { http_.sleepUntil(due); }
  void wake() { http_.wake(); }

 private:
  nlohmann::json call(const char* path, const nlohmann::json& request);
  nlohmann::json post(const char* path, const nlohmann::json& request);
  std::unique_ptr<Http::Exchange> send(const char* path, const nlohmann::json& request);
  void logIn();
  Instant deadline() const;
  template <class Condition>
  void await(Condition condition, Instant deadline);
  std::optional<nlohmann::json> nextWatchResult();

  const Config config_;
  const std::atomic<bool>& stopping_;
  Http http_;
  size_t current_ = 0;
  size_t failures_ = 0;
  Lease kept_ = 0;
  Duration renewEvery_{};
  Instant renewAt_;
  std::string token_;
  std::unique_ptr<Http::Exchange> watch_;
  size_t watchRead_ = 0;  // bytes of its reply
};

}  // namespace sluice::etcd
