#include "discovery/etcd/publisher.h"

#include "base/crypto.h"

namespace sluice::etcd {

void Publisher::publish(const std::string& label, std::string blob) {
  blobs_[label] = std::move(blob);
  changed_.insert(label);
  if (std::exchange(yielded_, false)) changeAll();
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

void Publisher::changeAll() {
  for (const auto& [label, blob] : blobs_) changed_.insert(label);
}

std::optional<uint64_t> Publisher::currentOwner() {
  const auto marker = client_.get(std::array{keys_.marker(context_.name)});
  const auto owner = marker.empty() ? std::nullopt : recordIn<Owner>(marker[0].value);
  return owner ? std::optional(owner->instance) : std::nullopt;
}

// Restores what is missing, unless a namesake has sent since: only a new send takes the name back from that.
void Publisher::heartbeat() {
  if (idle()) return;
  const bool lost = lease_ == 0 || !client_.renew(lease_);
  if (lost) lease_ = 0;
  const auto owner = currentOwner();
  yielded_ = owner && *owner != context_.instance && changed_.empty();
  if (yielded_) return;
  if (lost || owner != context_.instance) changeAll();
  tombstoneDue_ |= lost && withdrawn_;
}

void Publisher::work() {
  if (tombstoneDue_) {
    dropLease();
    if (currentOwner().value_or(context_.instance) == context_.instance) {
      takeLease();
      client_.put(std::array{Entry{keys_.marker(context_.name), valueOf(Tombstone{context_.instance})}},
                  lease_);
    }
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
  client_.put(std::array{Entry{keys_.marker(context_.name), valueOf(Owner{context_.instance})},
                         Entry{keys_.label(context_.name, label), index.parts > 0 ? valueOf(index) : blob}},
              lease_);
}

}  // namespace sluice::etcd
