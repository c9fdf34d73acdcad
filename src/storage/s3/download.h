#pragma once

#include "storage/s3/call.h"
#include "storage/store.h"

namespace sluice::storage::s3 {

// The ranged GETs of a READ.
CallSource download(std::shared_ptr<Job> job);

}  // namespace sluice::storage::s3
