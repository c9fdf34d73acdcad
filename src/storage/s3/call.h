#pragma once

#include <functional>
#include <memory>
#include <string>

#include "http/http.h"

namespace sluice::storage::s3 {

struct Failure {
  std::string cause;
  long status = 0;      // of the server's last answer, if it gave one
  bool outage = false;  // it failed for as long as we tried
};

// One request to the server, over as many attempts as it takes. One thread at a time makes these calls.
class Call {
 public:
  Call(std::string objectKey, std::string parameters)
      : key(std::move(objectKey)), query(std::move(parameters)) {}
  virtual ~Call() = default;

  // Sets the method, the headers and the body of an attempt.
  virtual void prepare(Http::Exchange& exchange) = 0;
  // Once it is not, the call is dropped without a word.
  virtual bool wanted(bool /*underWay*/) const { return true; }
  // Exactly one of these two ends a call that stays wanted.
  virtual void answered(const Http::Exchange& exchange) = 0;
  virtual void failed(const Failure& failure) = 0;

  // One that cleans up after others outlasts an outage, and holds no connection while it waits.
  virtual bool cleansUp() const { return false; }
  virtual void willRetry(const Failure& /*failure*/) {}
  // An attempt that has got somewhere is not held against it.
  virtual bool advanced() const { return false; }

  const std::string key;    // empty for the bucket
  const std::string query;  // encoded and sorted, as the signature needs it
};

// S3 has one for every object and part. Without it, an answer of 200 is some other server's.
inline std::string requireTag(const Http::Exchange& exchange) {
  std::string tag = exchange.header("ETag");
  if (tag.empty()) fail(NIXL_ERR_BACKEND, "the answer has no ETag: check that the endpoint is an S3 server");
  return tag;
}

// Makes the calls of one job as connections come free. Null once there are no more.
using CallSource = std::function<std::unique_ptr<Call>()>;

}  // namespace sluice::storage::s3
