#include "storage/s3/lookup.h"

#include <future>

namespace sluice::storage::s3 {
namespace {

struct Findings {
  std::mutex mutex;
  std::vector<bool> found;
  size_t answered = 0;
  std::string failure;
};

class Head final : public Call {
 public:
  Head(std::string_view objectKey, std::shared_ptr<Findings> findings, size_t index)
      : Call(std::string(objectKey), ""), findings_(std::move(findings)), index_(index) {}

  void prepare(Http::Exchange& exchange) override { exchange.set(CURLOPT_NOBODY, 1L); }
  void answered(const Http::Exchange& exchange) override {
    if (!key.empty()) requireTag(exchange);
    note(true);
  }

  void failed(const Failure& failure) override {
    // Whoever may not list the bucket has at least learnt that it is there.
    if (failure.status == 404 || (key.empty() && failure.status != 0)) return note(failure.status != 404);
    const std::lock_guard lock(findings_->mutex);
    findings_->failure = fmt::format("cannot look for object {}: {}", inQuotes(key), failure.cause);
  }

 private:
  void note(bool found) {
    const std::lock_guard lock(findings_->mutex);
    findings_->found[index_] = found;
    ++findings_->answered;
  }

  const std::shared_ptr<Findings> findings_;
  const size_t index_;
};

}  // namespace

std::vector<bool> exist(Client& client, std::span<const std::string_view> keys) {
  Findings findings;
  findings.found.resize(keys.size());
  const auto returned = std::make_shared<std::promise<void>>();
  std::shared_ptr<Findings> lent(&findings, [returned](Findings*) { returned->set_value(); });
  const std::future<void> over = returned->get_future();
  client.submit([lent = std::move(lent), keys, next = size_t{0}]() mutable -> std::unique_ptr<Call> {
    const std::lock_guard lock(lent->mutex);
    if (next == keys.size() || !lent->failure.empty()) return nullptr;
    const size_t index = next++;
    return std::make_unique<Head>(keys[index], lent, index);
  });
  over.wait();
  if (findings.answered == keys.size()) return findings.found;
  fail(NIXL_ERR_BACKEND, "{}", findings.failure.empty() ? "the agent was shut down" : findings.failure);
}

}  // namespace sluice::storage::s3
