#include "discovery/etcd/client.h"

#include <sodium.h>

#include <nlohmann/json.hpp>

#include "base/crypto.h"
#include "base/error.h"
#include "base/limits.h"

namespace sluice::etcd {
namespace {

using nlohmann::json;

constexpr std::chrono::seconds kPatience = 3s;

// The gateway leaves out fields that are empty or 0, and writes 64-bit numbers as strings.

std::string bytesIn(const json& object, const char* field) {
  const std::string text = object.value(field, "");
  std::string bytes(text.size(), '\0');
  size_t size = 0;
  if (sodium_base642bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), text.data(),
                        text.size(), nullptr, &size, nullptr, sodium_base64_VARIANT_ORIGINAL) != 0)
    fail(NIXL_ERR_MISMATCH, "it does not answer as etcd does");
  bytes.resize(size);
  return bytes;
}

int64_t numberIn(const json& object, const char* field) {
  return std::strtoll(object.value(field, "0").c_str(), nullptr, 10);
}

const json& listIn(const json& object, const char* field) {
  static const json* const kEmpty = new json(json::array());
  return object.contains(field) ? object[field] : *kEmpty;
}

Entry entryOf(const json& pair) {
  return {bytesIn(pair, "key"), bytesIn(pair, "value"), numberIn(pair, "mod_revision")};
}

[[noreturn]] void failAs(std::string_view message) {
  for (const char* sign : {"authentication failed", "permission denied", "user name is empty"}) {
    if (message.find(sign) != std::string_view::npos)
      fail(NIXL_ERR_NOT_ALLOWED,
           "it says {}: check SLUICE_ETCD_USER, SLUICE_ETCD_PASSWORD and that user's roles",
           inQuotes(message));
  }
  fail(NIXL_ERR_BACKEND, "it says {}", inQuotes(message));
}

// One object of a reply. Streams wrap each in "result".
json resultOf(std::string_view text, long status) {
  json reply = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (reply.contains("result")) reply = json(std::move(reply["result"]));
  if (reply.contains("header")) return reply;
  const json& error = reply.contains("error") && reply["error"].is_object() ? reply["error"] : reply;
  if (error.contains("message") && error["message"].is_string()) failAs(error["message"].get<std::string>());
  fail(NIXL_ERR_MISMATCH, "it does not answer as etcd 3.4 or later does, but with HTTP status {} and {}",
       status, inQuotes(text));
}

}  // namespace

template <class Condition>
void Client::await(Condition condition, Instant deadline) {
  for (http_.pump(); !condition(); http_.pump()) {
    if (stopping_) fail(NIXL_ERR_CANCELED, "the agent is ending");
    if (Clock::now() >= deadline) fail(NIXL_ERR_REMOTE_DISCONNECT, "no answer in time");
    http_.sleepUntil(deadline);
  }
}

Instant Client::deadline() const {
  return Clock::now() + kPatience * (1 << std::min<size_t>(failures_ / config_.endpoints.size(), 3));
}

std::unique_ptr<Http::Exchange> Client::send(const char* path, const json& request) {
  constexpr size_t kMostReplyBytes = 2 * kMaxMetadataBytes;  // it comes in base64
  auto exchange = std::make_unique<Http::Exchange>(http_, endpoint() + "/v3/" + path, kMostReplyBytes);
  exchange->addHeader("Content-Type", "application/json");
  exchange->addHeader("Expect", "");
  // A member that has lost its cluster must fail us, not keep us waiting.
  exchange->addHeader("Grpc-Metadata-hasleader", "true");
  exchange->addHeader("Authorization", token_);
  exchange->trustOnly(config_.caFile);
  if (!config_.certFile.empty()) exchange->set(CURLOPT_SSLCERT, config_.certFile.c_str());
  if (!config_.keyFile.empty()) exchange->set(CURLOPT_SSLKEY, config_.keyFile.c_str());
  exchange->post(request.dump(-1, ' ', false, json::error_handler_t::replace));
  exchange->start();
  return exchange;
}

json Client::post(const char* path, const json& request) {
  const auto exchange = send(path, request);
  await([&] { return exchange->ended(); }, deadline());
  return resultOf(exchange->reply, exchange->status());
}

void Client::logIn() {
  if (config_.user.empty() || !token_.empty()) return;
  token_ =
      post("auth/authenticate", {{"name", config_.user}, {"password", config_.password}}).value("token", "");
}

json Client::call(const char* path, const json& request) {
  logIn();
  if (kept_ != 0 && Clock::now() >= renewAt_) renew(kept_);
  return post(path, request);
}

void Client::failOver() {
  watch_.reset();
  token_.clear();
  ++failures_;
  current_ = (current_ + 1) % config_.endpoints.size();
}

Lease Client::grant(std::chrono::seconds life) {
  const Lease lease = numberIn(call("lease/grant", {{"TTL", life.count()}}), "ID");
  if (lease == 0) fail(NIXL_ERR_MISMATCH, "it granted no lease");
  renewEvery_ = Duration(life) / 2;
  renewAt_ = Clock::now() + renewEvery_;
  return kept_ = lease;
}

bool Client::renew(Lease lease) {
  logIn();
  renewAt_ = Clock::now() + renewEvery_;
  const bool alive = numberIn(post("lease/keepalive", {{"ID", std::to_string(lease)}}), "TTL") > 0;
  if (!alive) kept_ = 0;
  return alive;
}

void Client::revoke(Lease lease) {
  call("lease/revoke", {{"ID", std::to_string(lease)}});
}

void Client::put(std::span<const Entry> entries, Lease lease) {
  json operations = json::array();
  for (const Entry& entry : entries) {
    operations.push_back(
        {{"request_put",
          {{"key", base64(entry.key)}, {"value", base64(entry.value)}, {"lease", std::to_string(lease)}}}});
  }
  call("kv/txn", {{"success", std::move(operations)}});
}

std::vector<Entry> Client::get(std::span<const std::string> keys) {
  std::vector<Entry> entries;
  for (size_t first = 0; first < keys.size(); first += kMostKeysAtOnce) {
    json operations = json::array();
    for (const std::string& key : keys.subspan(first, std::min(kMostKeysAtOnce, keys.size() - first)))
      operations.push_back({{"request_range", {{"key", base64(key)}}}});
    const json reply = call("kv/txn", {{"success", std::move(operations)}});
    for (const json& response : listIn(reply, "responses")) {
      for (const json& pair : listIn(response.at("response_range"), "kvs")) entries.push_back(entryOf(pair));
    }
  }
  return entries;
}

// From now and not from a revision, so compaction takes nothing that it needs.
void Client::watch(const std::string& first, const std::string& end) {
  logIn();
  json range{{"key", base64(first)}, {"range_end", base64(end)}, {"filters", json::array({"NODELETE"})}};
  watchRead_ = 0;
  watch_ = send("watch", {{"create_request", std::move(range)}});
  await([&] { return nextWatchResult().has_value(); }, deadline());
}

std::optional<json> Client::nextWatchResult() {
  std::string& text = watch_->reply;
  const size_t end = text.find('\n', watchRead_);
  if (end == std::string::npos) {
    text.erase(0, std::exchange(watchRead_, 0));
    if (!watch_->ended()) return std::nullopt;
    if (!text.empty()) resultOf(text, watch_->status());
    fail(NIXL_ERR_REMOTE_DISCONNECT, "it ended the watch");
  }
  const size_t begin = std::exchange(watchRead_, end + 1);
  json result = resultOf(std::string_view(text).substr(begin, end - begin), watch_->status());
  if (result.value("canceled", false)) failAs(result.value("cancel_reason", "the watch is cancelled"));
  return result;
}

std::vector<Entry> Client::takePuts() {
  std::vector<Entry> puts;
  if (!watch_) return puts;
  http_.pump();
  while (const auto result = nextWatchResult()) {
    for (const json& event : listIn(*result, "events")) puts.push_back(entryOf(event.at("kv")));
  }
  return puts;
}

}  // namespace sluice::etcd
