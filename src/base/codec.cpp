#include "base/codec.h"

#include "base/crypto.h"

namespace sluice {

std::string Envelope::seal(std::string_view payload) const {
  std::string blob(magic);
  blob.reserve(magic.size() + sizeof version + payload.size() + 2 * sizeof(uint64_t));
  blob.append(bytesOf(version)).append(bytesOf<uint64_t>(payload.size())).append(payload);
  return blob.append(bytesOf(checksum(blob)));
}

Reader Envelope::open(std::string_view blob) const {
  if (!blob.starts_with(magic.substr(0, blob.size()))) {
    fail(NIXL_ERR_MISMATCH, "{} {}", what,
         blob.starts_with("nixlSerDes") ? "comes from NVIDIA's NIXL: both ends must run Sluice"
                                        : "is damaged or does not come from Sluice");
  }
  const uint64_t framing = magic.size() + sizeof version + 2 * sizeof(uint64_t);
  if (blob.size() < framing) fail(NIXL_ERR_MISMATCH, "{} is cut short: it has {} bytes", what, blob.size());

  Reader frame(blob.substr(magic.size()), what);
  const auto theirVersion = frame.get<uint32_t>();
  const auto length = frame.get<uint64_t>();
  if (blob.size() - framing < length) {
    fail(NIXL_ERR_MISMATCH, "{} is cut short: {} bytes are missing", what, length - (blob.size() - framing));
  }
  const std::string_view payload = frame.take(length);
  if (frame.get<uint64_t>() != checksum(blob.substr(0, blob.size() - sizeof(uint64_t))) ||
      !frame.rest().empty()) {
    fail(NIXL_ERR_MISMATCH, "{} is damaged: its checksum does not match", what);
  }
  if (theirVersion != version) {
    fail(NIXL_ERR_MISMATCH, "{} has format {} and this Sluice reads {}: run one version on both ends", what,
         theirVersion, version);
  }
  return {payload, what};
}

}  // namespace sluice
