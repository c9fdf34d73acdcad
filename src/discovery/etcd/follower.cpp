#include "discovery/etcd/follower.h"

#include "base/crypto.h"
#include "base/log.h"

namespace sluice::etcd {

void Follower::follow(const std::string& name, const std::string& label) {
  const std::string key = keys_.label(name, label);
  followed_.try_emplace(keys_.marker(name), Followed{name, ""});
  if (followed_.try_emplace(key, Followed{name, label}).second)
    awaited_[key] = deadlineAfter(context_.watchTimeout);
  unread_.insert({keys_.marker(name), key});  // they are read in this order
}

void Follower::unfollow(const std::string& name) {
  const std::string prefix = keys_.marker(name);
  for (auto next = followed_.lower_bound(prefix);
       next != followed_.end() && next->first.starts_with(prefix);) {
    unread_.erase(next->first);
    awaited_.erase(next->first);
    next = followed_.erase(next);
  }
  instances_.erase(name);
}

void Follower::work() {
  if (!client_.watching() && !idle()) {
    client_.watch(keys_.firstWatched(), keys_.end());
    // Anything may have happened without one, and an etcd that restarted empty counts revisions anew.
    for (auto& [key, followed] : followed_) {
      followed.revision = 0;
      unread_.insert(key);
    }
  }
  if (!unread_.empty()) {
    for (const Entry& entry : client_.get(std::vector(unread_.begin(), unread_.end()))) heed(entry);
    unread_.clear();
  }
  // Reading parts takes in more of the watch, which would then not end the next sleep.
  for (std::vector<Entry> puts; !(puts = client_.takePuts()).empty();) {
    for (const Entry& entry : puts) heed(entry);
  }
}

void Follower::heed(const Entry& entry) {
  const auto found = followed_.find(entry.key);
  if (found == followed_.end() || entry.revision < found->second.revision) return;
  Followed& followed = found->second;
  followed.revision = entry.revision;
  Instances& instances = instances_[followed.name];
  if (followed.label.empty()) {
    instances.owner = recordIn<Owner>(entry.value).value_or(Owner{}).instance;
    const auto tombstone = recordIn<Tombstone>(entry.value);
    if (tombstone && instances.loaded == tombstone->instance)
      context_.subscriber.unload(followed.name, std::exchange(instances.loaded, 0));
    return;
  }
  if (instances.owner == 0) return;
  const auto index = recordIn<Index>(entry.value);
  const auto blob = index ? assemble(followed, *index) : entry.value;
  if (!blob) return;
  awaited_.erase(entry.key);
  if (context_.subscriber.loadStored(followed.name, followed.label, *blob, instances.owner))
    instances.loaded = instances.owner;
}

// Nothing if the parts are being replaced, in which case a new index follows.
std::optional<std::string> Follower::assemble(const Followed& followed, const Index& index) {
  std::string blob;
  for (uint64_t number = 0; number < std::min(index.parts, kMaxMetadataBytes / kPartBytes); ++number) {
    const auto part = client_.get(std::array{keys_.part(followed.name, followed.label, number)});
    if (part.empty()) break;
    blob += part[0].value;
  }
  return checksum(blob) == index.checksum ? std::optional(std::move(blob)) : std::nullopt;
}

void Follower::refuseAll(const std::string& cause) const {
  for (const auto& [key, followed] : followed_) {
    if (followed.label.empty()) context_.subscriber.refused({}, followed.name, cause);
  }
}

Instant Follower::mentionLate() {
  Instant next = Instant::max();
  std::erase_if(awaited_, [&](const auto& entry) {
    const auto& [key, deadline] = entry;
    if (Clock::now() < deadline) {
      next = std::min(next, deadline);
      return false;
    }
    log(Level::Warn, "etcd has no key {} after {} s; it will load when agent {} sends it", inQuotes(key),
        context_.watchTimeout.count(), inQuotes(followed_.at(key).name));
    return true;
  });
  return next;
}

}  // namespace sluice::etcd
