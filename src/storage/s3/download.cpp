#include "storage/s3/download.h"

#include <charconv>
#include <mutex>

#include "storage/s3/object.h"

namespace sluice::storage::s3 {
namespace {

// Bytes between two descriptors are fetched and dropped where that is cheaper than another request.
constexpr uint64_t kWidestGap = 128 * kKiB;
constexpr size_t kMostPieces = 1024;

// What the calls for one object share.
struct Reading {
  Reading(std::shared_ptr<Job> owner, const Share& what) : job(std::move(owner)), share(what) {}

  // Whether all replies so far are of one version of the object.
  bool sameVersion(const std::string& tag) {
    const std::lock_guard lock(mutex);
    if (!version) version = tag;
    return *version == tag;
  }

  void fail(std::span<const Segment> segments, uint64_t offset, std::string_view cause) const {
    job->failed(segments,
                fmt::format("cannot read {} at offset {}: {}", share.target->name(), offset, cause));
  }

  const std::shared_ptr<Job> job;
  const Share& share;
  std::atomic<bool> lost{false};  // all of it has failed
  std::mutex mutex;
  std::optional<std::string> version;
};

class Get final : public Call {
 public:
  Get(std::shared_ptr<Reading> reading, Slice slice)
      : Call(keyOf(reading->share), ""),
        reading_(std::move(reading)),
        rest_(slice),
        end_(slice.endOffset()) {}

  bool wanted(bool underWay) const override {
    return (underWay || !rest_.empty()) && !reading_->lost && !reading_->job->stopped();
  }

  // Another attempt goes on where the last one ended.
  void prepare(Http::Exchange& exchange) override {
    exchange_ = &exchange;
    position_.reset();
    asked_ = rest_.bytes();
    exchange.addHeader("Range", fmt::format("bytes={}-{}", rest_.offset(), end_ - 1));
    exchange.set(CURLOPT_BUFFERSIZE, bufferFor(end_ - rest_.offset() + 4 * kKiB));
    exchange.set(CURLOPT_WRITEDATA, this);
    exchange.set(
        CURLOPT_WRITEFUNCTION, +[](char* bytes, size_t /*one*/, size_t count, void* self) noexcept {
          return static_cast<Get*>(self)->receive({bytes, count}) ? count : 0;
        });
  }

  bool advanced() const override { return rest_.bytes() < asked_; }

  void answered(const Http::Exchange& /*exchange*/) override {
    if (!rest_.empty()) failRest("the object ends before that");
  }

  void failed(const Failure& failure) override {
    if (failure.status == 404) return failAll(failure.cause);
    failRest(failure.status == 416 ? "the object ends before that" : failure.cause);
  }

 private:
  // False to break the exchange off.
  bool receive(std::string_view bytes) {
    if (exchange_->status() / 100 != 2) return exchange_->keep(bytes);
    if (!position_ && !begin()) return false;
    for (uint64_t& at = *position_; !bytes.empty();) {
      if (rest_.empty()) return false;  // from a server that ignores ranges
      const uint64_t gap = std::min<uint64_t>(rest_.offset() - at, bytes.size());
      Slice after = rest_;
      const Slice run = after.take(bytes.size() - gap, 0);
      const Outcome copied =
          run.scatter(*reading_->job, reinterpret_cast<const std::byte*>(bytes.data() + gap));
      if (!copied.ok()) {
        failRest(copied.cause);
        return false;
      }
      reading_->job->moved(run.bytes());
      rest_ = after;
      at += gap + run.bytes();
      bytes.remove_prefix(gap + run.bytes());
    }
    return true;
  }

  // Finds where in the object the body starts.
  bool begin() {
    try {
      if (!reading_->sameVersion(requireTag(*exchange_)))
        fail(NIXL_ERR_BACKEND, "it was replaced while it was read");
    } catch (const Error& error) {
      failAll(error.what());
      return false;
    }
    constexpr std::string_view kUnit = "bytes ";
    const std::string range = exchange_->header("Content-Range");
    uint64_t start = range.empty() && exchange_->status() == 200 ? 0 : UINT64_MAX;
    if (range.starts_with(kUnit))
      std::from_chars(range.data() + kUnit.size(), range.data() + range.size(), start);
    if (start > rest_.offset()) {
      failRest(fmt::format("the server sent the range {} instead", inQuotes(range)));
      return false;
    }
    position_ = start;
    return true;
  }

  void failRest(std::string_view cause) {
    if (!rest_.empty()) reading_->fail(rest_.segments(), rest_.offset(), cause);
    rest_ = {};
  }

  void failAll(std::string_view cause) {
    reading_->fail(reading_->share.segments, reading_->share.segments[0].remote, cause);
    reading_->lost = true;
  }

  const std::shared_ptr<Reading> reading_;
  Slice rest_;
  const uint64_t end_;  // in the object
  uint64_t asked_ = 0;  // by the latest attempt
  Http::Exchange* exchange_ = nullptr;
  std::optional<uint64_t> position_;  // in the object, of the body's next byte
};

}  // namespace

CallSource download(std::shared_ptr<Job> job) {
  // Enough parts to fill the connections, and no more.
  const uint64_t partBytes = std::clamp(job->bytes / 64, 4 * kMiB, 64 * kMiB);
  return [job = std::move(job), partBytes, next = size_t{0}, reading = std::shared_ptr<Reading>(),
          rest = Slice()]() mutable -> std::unique_ptr<Call> {
    if (job->stopped()) return nullptr;
    if (rest.empty() || reading->lost) {
      if (next == job->shares.size()) return nullptr;
      reading = std::make_shared<Reading>(job, job->shares[next]);
      rest = Slice(job->shares[next++]);
    }
    return std::make_unique<Get>(reading, rest.take(partBytes, kWidestGap, kMostPieces));
  };
}

}  // namespace sluice::storage::s3
