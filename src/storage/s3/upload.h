#pragma once

#include "storage/s3/client.h"
#include "storage/store.h"

namespace sluice::storage::s3 {

// Throws unless the share's segments make up an object, as a write replaces one whole.
void requireWholeObject(const Share& share);

// The calls that begin a WRITE: a PUT for each small object, a multipart upload for each large one.
CallSource upload(Client& client, std::shared_ptr<Job> job);

}  // namespace sluice::storage::s3
