#include "discovery/etcd/publisher.h"

#include "base/crypto.h"

namespace sluice::etcd {

void Publisher::publish(const std::string& label, std::string blob) {
  blobs_[label] = std::move(blob);
  changed_.insert(label);
  withdrawn_ = false;
}

void Publisher::withdraw() {
  if (blobs_.empty()) return;
  blobs_.clear();
  changed_.clear();
  withdrawn_ = tombstoneDue_ = true;
}

void Publisher::takeLease() {
  if (lease_ == 0) lease_ = client_.grant(leaseLife_);
}

// Which removes exactly our keys, and none that a namesake has taken over.
void Publisher::dropLease() {
  if (lease_ != 0 && client_.renew(lease_)) client_.revoke(lease_);
  lease_ = 0;
}

void Publisher::renew() {
  if (lease_ == 0 || client_.renew(lease_)) return;
  lease_ = 0;
  for (const auto& [label, blob] : blobs_) changed_.insert(label);
  tombstoneDue_ |= withdrawn_;
}

void Publisher::work() {
  if (tombstoneDue_) {
    dropLease();
    takeLease();
    client_.put(std::array{Entry{keys_.marker(context_.name), valueOf(Tombstone{context_.instance})}},
                lease_);
    tombstoneDue_ = false;
  }
  if (leaving_) changed_.clear();
  for (; !changed_.empty(); changed_.erase(changed_.begin())) put(*changed_.begin());
  if (leaving_) dropLease();
}

void Publisher::put(const std::string& label) {
  takeLease();
  const std::string& blob = blobs_.at(label);
  Index index{0, checksum(blob)};
  for (size_t at = 0; blob.size() > kMostInlineBytes && at < blob.size(); at += kPartBytes)
    client_.put(
        std::array{Entry{keys_.part(context_.name, label, index.parts++), blob.substr(at, kPartBytes)}},
        lease_);
  client_.put(std::array{Entry{keys_.marker(context_.name), ""},
                         Entry{keys_.label(context_.name, label), index.parts > 0 ? valueOf(index) : blob}},
              lease_);
}

}  // namespace sluice::etcd
