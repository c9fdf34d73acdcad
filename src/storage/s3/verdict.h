#pragma once

#include "storage/s3/call.h"
#include "storage/s3/config.h"

namespace sluice::storage::s3 {

// What an attempt that has ended comes to.
struct Verdict {
  enum Kind { Success, Transient, Final } kind;
  Failure failure;

  static Verdict on(const Http::Exchange& exchange, const Config& config, bool hadCredentials);
};

}  // namespace sluice::storage::s3
