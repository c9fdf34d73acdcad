#include "storage/s3/upload.h"

#include <libdeflate.h>

#include <sstream>

#include "base/codec.h"
#include "base/log.h"
#include "storage/s3/object.h"
#include "storage/s3/xml.h"

namespace sluice::storage::s3 {
namespace {

constexpr const char* kMarkHeader = "x-amz-meta-sluice-upload";

// 0 for an object that goes in one PUT.
uint64_t partBytesFor(uint64_t bytes, const Config& config) {
  const uint64_t from = config.multipartFrom != 0 ? config.multipartFrom : 16 * kMiB + 1;
  if (bytes < std::min(from, kLargestPart)) return 0;
  const uint64_t liked = config.multipartFrom != 0 ? from : std::clamp(bytes / 64, 8 * kMiB, 64 * kMiB);
  return std::clamp(liked, std::max(kSmallestPart, (bytes - 1) / kMostParts + 1), kLargestPart);
}

// What the calls for one object share.
class Writing {
 public:
  struct Part {
    std::string tag;
    std::string checksum;
  };

  Writing(Client& owner, std::shared_ptr<Job> what, const Share& where)
      : client(owner), job(std::move(what)), share(where) {}
  Writing(const Writing&) = delete;
  Writing& operator=(const Writing&) = delete;
  ~Writing() {
    if (inDoubt)
      job->leaveInDoubt(fmt::format("the server got all of {} and never answered, so it may still store it",
                                    share.target->name()));
  }

  bool stands() const { return !lost_ && !job->stopped(); }
  void fail(const Failure& failure) {
    if (failure.outage) outage = true;
    if (!lost_.exchange(true))
      job->failed(share.segments, fmt::format("cannot write {}: {}", share.target->name(), failure.cause));
  }

  Client& client;
  const std::shared_ptr<Job> job;
  const Share& share;
  std::atomic<bool> outage{false};
  bool inDoubt = false;  // the call that would replace the object has been sent, and not answered
  // Of a multipart upload:
  std::string mark;  // in its metadata
  std::string uploadQuery;
  std::vector<Part> parts;

 private:
  std::atomic<bool> lost_{false};
};

using WritingPtr = std::shared_ptr<Writing>;

class WritingCall : public Call {
 public:
  WritingCall(WritingPtr writing, std::string parameters)
      : Call(keyOf(writing->share), std::move(parameters)), writing_(std::move(writing)) {}

  // What the server may already be acting on is waited for.
  bool wanted(bool underWay) const override { return writing_->stands() || (underWay && allSent()); }
  void willRetry(const Failure& failure) override {
    if (failure.status != 0) noteInDoubt(false);
  }
  void failed(const Failure& failure) override {
    WritingCall::willRetry(failure);
    writing_->fail(failure);
  }

 protected:
  virtual bool allSent() const { return true; }
  virtual void noteInDoubt(bool inDoubt) { writing_->inDoubt = inDoubt; }
  bool checksums() const { return writing_->client.config().checksums; }

  const WritingPtr writing_;
};

// A body from the job's memory.
class Put : public WritingCall {
 public:
  Put(WritingPtr writing, std::string parameters, Slice body)
      : WritingCall(std::move(writing), std::move(parameters)), body_(body) {}

  void prepare(Http::Exchange& exchange) override {
    rest_ = body_;
    // As a POST by another name, for which libcurl awaits "100 Continue" only before a large body.
    exchange.set(CURLOPT_POST, 1L);
    exchange.set(CURLOPT_CUSTOMREQUEST, "PUT");
    exchange.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body_.bytes()));
    exchange.addHeader("Content-Type", "application/octet-stream");
    if (checksums()) exchange.addHeader("x-amz-checksum-crc32", checksum_ = checksumOfBody());
    exchange.set(CURLOPT_UPLOAD_BUFFERSIZE, bufferFor(body_.bytes()));
    exchange.set(CURLOPT_READDATA, this);
    exchange.set(
        CURLOPT_READFUNCTION, +[](char* bytes, size_t /*one*/, size_t room, void* self) noexcept {
          return static_cast<Put*>(self)->send(reinterpret_cast<std::byte*>(bytes), room);
        });
    // For a connection that turns out to have been closed while it was idle.
    exchange.set(CURLOPT_SEEKDATA, this);
    exchange.set(
        CURLOPT_SEEKFUNCTION, +[](void* self, curl_off_t offset, int /*fromTheStart*/) noexcept {
          Put& put = *static_cast<Put*>(self);
          put.rest_ = put.body_;
          put.rest_.take(offset);
          return CURL_SEEKFUNC_OK;
        });
  }

  void answered(const Http::Exchange& exchange) override {
    if (!allSent()) fail(NIXL_ERR_BACKEND, "the server accepted it before it had all of it");
    noteInDoubt(false);
    accepted(requireTag(exchange));
  }

 protected:
  virtual void accepted(const std::string& /*tag*/) { writing_->job->moved(body_.bytes()); }

  std::string checksum_;

 private:
  bool allSent() const override { return rest_.empty(); }

  size_t send(std::byte* to, size_t room) {
    Slice after = rest_;
    const Slice next = after.take(room);
    if (const Outcome copied = next.gather(*writing_->job, to); !copied.ok()) {
      writing_->fail({copied.cause});
      return CURL_READFUNC_ABORT;
    }
    rest_ = after;
    if (allSent()) noteInDoubt(true);
    return next.bytes();
  }

  std::string checksumOfBody() const {
    std::array<std::byte, 64 * kKiB> buffer;
    uint32_t sum = 0;
    for (Slice rest = body_; !rest.empty();) {
      const Slice next = rest.take(buffer.size());
      next.gather(*writing_->job, buffer.data()).check();
      sum = libdeflate_crc32(sum, buffer.data(), next.bytes());
    }
    return base64(bytesOf(htobe32(sum)));
  }

  const Slice body_;
  Slice rest_;
};

// An upload that the server no longer knows may have been completed by an attempt whose answer was lost.
class Confirm final : public WritingCall {
 public:
  explicit Confirm(WritingPtr writing) : WritingCall(std::move(writing), "") {}

  void prepare(Http::Exchange& exchange) override { exchange.set(CURLOPT_NOBODY, 1L); }
  void answered(const Http::Exchange& exchange) override {
    if (exchange.header(kMarkHeader) != writing_->mark)
      fail(NIXL_ERR_BACKEND, "the server has lost its upload");
    writing_->job->moved(writing_->share.bytes);
  }
};

class Complete final : public WritingCall {
 public:
  Complete(const WritingPtr& writing, std::function<void()> abort)
      : WritingCall(writing, writing->uploadQuery), abort_(std::move(abort)) {}
  ~Complete() override {
    if (abort_) abort_();
  }

  void prepare(Http::Exchange& exchange) override {
    pugi::xml_document document;
    pugi::xml_node list = document.append_child("CompleteMultipartUpload");
    for (unsigned number = 0; const Writing::Part& part : writing_->parts) {
      pugi::xml_node entry = list.append_child("Part");
      entry.append_child("PartNumber").text() = ++number;
      entry.append_child("ETag").text() = part.tag.c_str();
      if (checksums()) entry.append_child("ChecksumCRC32").text() = part.checksum.c_str();
    }
    std::ostringstream text;
    document.save(text, "", pugi::format_raw);
    exchange.addHeader("Content-Type", "application/xml");
    exchange.post(text.str());
    noteInDoubt(true);
  }

  void failed(const Failure& failure) override {
    if (failure.status != 404) return WritingCall::failed(failure);
    noteInDoubt(false);
    abort_ = nullptr;
    writing_->client.submit(std::make_unique<Confirm>(writing_));
  }

  void answered(const Http::Exchange& exchange) override {
    noteInDoubt(false);
    if (!Xml(exchange.reply).has("CompleteMultipartUploadResult"))
      fail(NIXL_ERR_BACKEND, "the server did not confirm that its upload is complete");
    abort_ = nullptr;
    writing_->job->moved(writing_->share.bytes);
  }

 private:
  std::function<void()> abort_;
};

class Abort final : public Call {
 public:
  // The job ends once the server has had one chance to clean up.
  explicit Abort(const Writing& writing)
      : Call(keyOf(writing.share), writing.uploadQuery), job_(writing.outage ? nullptr : writing.job) {}
  ~Abort() override {
    if (cause_.empty()) return;
    log(Level::Warn,
        "an unfinished upload of object {} stays on the server, as {}; a lifecycle rule can remove it",
        inQuotes(key), cause_);
  }

  void prepare(Http::Exchange& exchange) override { exchange.set(CURLOPT_CUSTOMREQUEST, "DELETE"); }
  bool cleansUp() const override { return true; }
  void willRetry(const Failure& /*failure*/) override { job_.reset(); }
  void answered(const Http::Exchange& /*exchange*/) override { cause_.clear(); }
  void failed(const Failure& failure) override { cause_ = failure.status == 404 ? "" : failure.cause; }

 private:
  std::shared_ptr<Job> job_;
  std::string cause_ = "the agent ended first";
};

// Held by the parts of an upload, and by their source. After the last of them comes the upload's end.
class Parts {
 public:
  explicit Parts(WritingPtr what) : writing(std::move(what)) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() {
    const auto abort = [upload = writing] { upload->client.submit(std::make_unique<Abort>(*upload)); };
    const auto sent = [](const Writing::Part& part) { return !part.tag.empty(); };
    if (!writing->stands() || !std::ranges::all_of(writing->parts, sent)) {
      abort();
    } else {
      writing->client.submit(std::make_unique<Complete>(writing, abort));
    }
  }

  const WritingPtr writing;
};

class PutPart final : public Put {
 public:
  PutPart(const std::shared_ptr<Parts>& parts, size_t index, Slice body)
      : Put(parts->writing, fmt::format("partNumber={}&{}", index + 1, parts->writing->uploadQuery), body),
        parts_(parts),
        index_(index) {}

 private:
  void noteInDoubt(bool /*inDoubt*/) override {}  // a part replaces nothing
  void accepted(const std::string& tag) override { writing_->parts[index_] = {tag, checksum_}; }

  const std::shared_ptr<Parts> parts_;
  const size_t index_;
};

class Begin final : public WritingCall {
 public:
  Begin(WritingPtr writing, uint64_t partBytes)
      : WritingCall(std::move(writing), "uploads="), partBytes_(partBytes) {
    writing_->mark = fmt::format("{:016x}", randomId());
  }

  void prepare(Http::Exchange& exchange) override {
    exchange.addHeader("Content-Type", "application/octet-stream");
    exchange.addHeader(kMarkHeader, writing_->mark);
    if (checksums()) exchange.addHeader("x-amz-checksum-algorithm", "CRC32");
    exchange.post("");
  }

  void answered(const Http::Exchange& exchange) override {
    const std::string id = Xml(exchange.reply).text("UploadId");
    if (id.empty()) fail(NIXL_ERR_BACKEND, "the server gave no UploadId");
    writing_->uploadQuery = "uploadId=" + urlEncoded(id);
    writing_->parts.resize((writing_->share.bytes - 1) / partBytes_ + 1);
    writing_->client.submit(
        [parts = std::make_shared<Parts>(writing_), rest = Slice(writing_->share), bytes = partBytes_,
         index = size_t{0}]() mutable -> std::unique_ptr<Call> {
          if (rest.empty() || !parts->writing->stands()) return nullptr;
          return std::make_unique<PutPart>(parts, index++, rest.take(bytes));
        },
        writing_->job.get());
  }

 private:
  const uint64_t partBytes_;
};

}  // namespace

void requireWholeObject(const Share& share) {
  uint64_t end = 0;
  for (const Segment& segment : share.segments) {
    if (segment.remote != end) {
      fail(NIXL_ERR_BACKEND,
           "a write replaces a whole object, so its descriptors must follow one another from offset 0, under "
           "one device id; {} has {} at offset {}",
           share.target->name(), segment.remote > end ? "a gap" : "an overlap",
           std::min(segment.remote, end));
    }
    end += segment.len;
  }
  if (end > kMostParts * kLargestPart) {
    fail(NIXL_ERR_BACKEND, "{} would have {} bytes, and S3's limit is {}", share.target->name(), end,
         kMostParts * kLargestPart);
  }
}

CallSource upload(Client& client, std::shared_ptr<Job> job) {
  return [&client, job = std::move(job), next = size_t{0}]() mutable -> std::unique_ptr<Call> {
    if (job->stopped() || next == job->shares.size()) return nullptr;
    const Share& share = job->shares[next++];
    auto writing = std::make_shared<Writing>(client, job, share);
    if (const uint64_t partBytes = partBytesFor(share.bytes, client.config()))
      return std::make_unique<Begin>(std::move(writing), partBytes);
    return std::make_unique<Put>(std::move(writing), "", Slice(share));
  };
}

}  // namespace sluice::storage::s3
