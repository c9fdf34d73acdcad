#pragma once

#include "storage/s3/client.h"

namespace sluice::storage::s3 {

// Which of the keys exist, asked all at once. An empty key stands for the bucket. Throws if it cannot tell.
std::vector<bool> exist(Client& client, std::span<const std::string_view> keys);

}  // namespace sluice::storage::s3
