#include "engine/agent.h"

#include "base/limits.h"
#include "transport/outcomes.h"

namespace sluice {
namespace {

constexpr const char* kUsualLabel = "metadata";

void requireSendable(std::string_view message) {
  if (message.size() > kMaxNotificationBytes) {
    fail(NIXL_ERR_INVALID_PARAM,
         "the notification has {} bytes and the limit is {}: move that much with a transfer", message.size(),
         kMaxNotificationBytes);
  }
  if (message.size() > 16 * kKiB) expectLongWork();
}

Message keep(std::optional<std::string_view> message) {
  if (!message) return nullptr;
  requireSendable(*message);
  return std::make_shared<const std::string>(*message);
}

}  // namespace

// Memory

void Agent::registerMemory(Descs<nixlBlobDesc> descs) {
  backends_.requireMemory(descs.type);
  if (descs.items.empty()) fail(NIXL_ERR_BACKEND, "the list of memory to register is empty");
  requireDescriptorCount(descs.items.size());
  host_.regions->add(descs.items);
}

void Agent::deregisterMemory(Descs<nixlBlobDesc> descs) {
  backends_.requireMemory(descs.type);
  requireDescriptorCount(descs.items.size());
  host_.regions->remove(descs.items);
  transports_.tellAll(&Transport::regionsRemoved);
}

void Agent::queryMemory(std::span<const Handle> backends) const {
  if (backends.size() != 1)
    fail(NIXL_ERR_INVALID_PARAM, "a query needs exactly one back end, not {}", backends.size());
  backends_.requireOwn(backends);
  fail(NIXL_ERR_NOT_SUPPORTED, "only storage back ends answer queries");
}

// Metadata

Metadata Agent::describe(RegionSnapshot regions, bool withContact) const {
  return {host_.identity.instance, host_.identity.name,
          withContact ? std::optional(transports_.contact()) : std::nullopt, std::move(regions)};
}

std::string Agent::metadata() const {
  backends_.memoryEngine(NIXL_ERR_INVALID_PARAM);
  return describe(host_.regions->snapshot(), true).encode();
}

std::string Agent::partialMetadata(Descs<nixlBlobDesc> descs, bool withContact) const {
  backends_.memoryEngine(NIXL_ERR_BACKEND);
  if (!descs.items.empty()) backends_.requireMemory(descs.type);
  requireDescriptorCount(descs.items.size());
  return describe(host_.regions->snapshot(descs.items), withContact || descs.items.empty()).encode();
}

std::string Agent::loadMetadata(std::string_view blob) {
  requireRunning();
  expectLongWork();
  Metadata metadata = Metadata::decode(blob);
  backends_.memoryEngine(NIXL_ERR_BACKEND);
  peers_.load(metadata);
  return std::move(metadata.name);
}

const RegionMap& Agent::regionsOf(Peer* peer) const {
  if (peer && !peers_.isSelf(*peer)) return peer->regions();
  return *host_.regions;
}

bool Agent::knows(std::string_view name, Descs<nixlBasicDesc> descs) {
  const auto peer = peers_.find(name);
  if (!peer) {
    discovery_->requireNotRefused(name);
    return false;
  }
  requireDescriptorCount(descs.items.size());
  const RegionMap& regions = regionsOf(peer.get());
  return std::all_of(descs.items.begin(), descs.items.end(), [&](const Range& range) {
    const RegionMap::Pin pin = regions.pin();
    return descs.type == DRAM_SEG && regions.locate(range);
  });
}

// Loading metadata has already begun to connect.
void Agent::connect(std::string_view name) {
  peers_.get(name);
}

void Agent::removePeer(std::string_view name) {
  discovery_->unfollow(name);
  peers_.remove(name);
}

// Metadata services

Endpoint Agent::endpointOf(const Where& where) const {
  requireRunning();
  expectLongWork();
  return where.host.empty() ? Endpoint{} : Endpoint::of(where.host, where.port);
}

void Agent::sendMetadata(const Where& to) {
  discovery_->send(endpointOf(to), kUsualLabel, metadata());
}

void Agent::sendPartialMetadata(const Where& to, Descs<nixlBlobDesc> descs, bool withContact) {
  discovery_->send(endpointOf(to), to.host.empty() ? to.label : "", partialMetadata(descs, withContact));
}

void Agent::fetchMetadata(const Where& from, std::string_view name) {
  discovery_->fetch(endpointOf(from), std::string(name), from.label.empty() ? kUsualLabel : from.label);
}

void Agent::invalidateMetadata(const Where& at) {
  discovery_->invalidate(endpointOf(at));
}

void Agent::refuseMemoryView() {
  fail(NIXL_ERR_NOT_SUPPORTED, "this version has no memory views, which need a GPU");
}

// Lists

template <class Desc>
Agent::List Agent::makeList(std::shared_ptr<Peer> peer, Descs<Desc> descs) const {
  backends_.requireMemory(descs.type);
  const bool own = !peer || peers_.isSelf(*peer);
  return {PreparedList(descs.items, regionsOf(peer.get()), own ? std::string_view() : peer->name()),
          std::move(peer)};
}

Handle Agent::prepare(std::string_view name, Descs<nixlBasicDesc> descs) {
  return lists_.add(std::make_shared<const List>(makeList(name.empty() ? nullptr : peers_.get(name), descs)));
}

Handle Agent::prepare(std::string_view name, Descs<nixlStrideDesc> descs) {
  return lists_.add(std::make_shared<const List>(makeList(name.empty() ? nullptr : peers_.get(name), descs)));
}

void Agent::releaseList(Handle list) {
  if (const auto released = lists_.remove(list); released->blocks.footprint() > 256 * kKiB) expectLongWork();
}

// Requests

Handle Agent::addRequest(nixl_xfer_op_t op, Batch batch, std::shared_ptr<Peer> peer,
                         std::optional<std::string_view> notification) {
  if (op != NIXL_READ && op != NIXL_WRITE)
    fail(NIXL_ERR_INVALID_PARAM, "the operation is neither READ nor WRITE");
  return requests_.add(std::make_shared<Request>(op, std::move(batch), std::move(peer), keep(notification)));
}

Handle Agent::makeRequest(nixl_xfer_op_t op, Handle local, const Indices& localIndices, Handle remote,
                          const Indices& remoteIndices, std::optional<std::string_view> notification,
                          bool merge) {
  const auto here = lists_.get(local);
  const auto there = lists_.get(remote);
  if (here->peer || !there->peer) {
    fail(NIXL_ERR_INVALID_PARAM,
         "the local list must be prepared for NIXL_INIT_AGENT and the remote one for an agent's name: are "
         "they swapped?");
  }
  peers_.requirePresent(*there->peer);
  return addRequest(op, Batch(here->blocks, localIndices, there->blocks, remoteIndices, merge), there->peer,
                    notification);
}

Handle Agent::createRequest(nixl_xfer_op_t op, Descs<nixlBasicDesc> local, Descs<nixlBasicDesc> remote,
                            std::string_view name, std::optional<std::string_view> notification) {
  auto peer = peers_.get(name);
  if (local.items.size() != remote.items.size()) {
    fail(NIXL_ERR_INVALID_PARAM, "the local list has {} descriptors and the remote one {}",
         local.items.size(), remote.items.size());
  }
  const List here = makeList(nullptr, local);
  const List there = makeList(peer, remote);
  const FirstIndices all{local.items.size()};
  return addRequest(op, Batch(here.blocks, all, there.blocks, all, false), std::move(peer), notification);
}

void Agent::release(Handle request) {
  static const Outcome* const kReleased = new Outcome(canceled());
  const auto released = requests_.remove(request);
  if (released->batch().segments().size() > 64 * kKiB) expectLongWork();
  released->retire(*kReleased);
  driver_.ensureProgress();
}

void Agent::cancel(Handle request) {
  requests_.get(request)->cancel();
  driver_.ensureProgress();
}

bool Agent::post(Handle request, std::optional<std::string_view> newNotification) {
  return postWith(request, keep(newNotification));
}

bool Agent::postWith(Handle handle, std::optional<Message> notification) {
  requireRunning();
  const auto request = requests_.get(handle);
  const auto posting = request->post(std::move(notification), host_, *events_, options_.telemetry);
  driver_.afterPost(*posting, request->batch().bytes());
  if (!posting->done()) watchdog_.watch(request);
  if (options_.telemetry) request->notePostReturned();
  return report(*request, *posting);
}

bool Agent::poll(Handle handle) {
  const auto request = requests_.get(handle);
  const auto posting = request->posting();
  if (!posting->done()) driver_.poll(*posting);
  return report(*request, *posting);
}

bool Agent::wait(Handle handle, Instant deadline) {
  const auto request = requests_.get(handle);
  const auto posting = request->posting();
  driver_.wait(*posting, deadline);
  return report(*request, *posting);
}

bool Agent::report(const Request& request, const Posting& posting) {
  if (!posting.done()) return false;
  if (posting.outcome().ok()) return true;
  peers_.forgetIfGone(request.peer());
  posting.outcome().raise();
}

std::shared_ptr<const Awaited> Agent::handOver(Handle request) {
  auto posting = requests_.get(request)->posting();
  driver_.handOver();
  return posting;
}

std::string Agent::explain(Handle request) const {
  const Route route = requests_.get(request)->explain();
  return fmt::format("{}: {}.", route.path, route.why);
}

CostEstimate Agent::estimate(Handle handle) const {
  const auto request = requests_.get(handle);
  if (request->peer().gone()) fail(NIXL_ERR_NOT_FOUND, "{}", peerGone(request->peer().name()).cause);
  const Seconds duration = request->explain().duration;
  constexpr Duration kWakeUp = 50us;  // of a sleeping target
  using std::chrono::ceil;
  return {ceil<std::chrono::microseconds>(duration), ceil<std::chrono::microseconds>(duration / 2 + kWakeUp)};
}

nixl_xfer_telem_t Agent::telemetry(Handle handle) const {
  const auto request = requests_.get(handle);
  if (!options_.telemetry) {
    fail(NIXL_ERR_NO_TELEMETRY,
         "telemetry is off: set capture_telemetry in the configuration, or NIXL_TELEMETRY_ENABLE=y");
  }
  return request->telemetry();
}

Handle Agent::backendOf(Handle request) const {
  requests_.get(request);
  return backends_.memoryEngine(NIXL_ERR_BACKEND);
}

// Notifications

void Agent::notify(std::string_view name, std::string_view message) {
  requireRunning();
  backends_.memoryEngine(NIXL_ERR_BACKEND);
  requireSendable(message);
  peers_.get(name)->channel()->notify(message, nullptr);
  driver_.ensureProgress();
}

Notifications Agent::takeNotifications() {
  backends_.memoryEngine(NIXL_ERR_BACKEND);
  driver_.poll(arrival_);
  return emptyMailbox();
}

Notifications Agent::waitForNotifications(Instant deadline) {
  backends_.memoryEngine(NIXL_ERR_BACKEND);
  // Another thread may take what this one was woken for.
  while (driver_.wait(arrival_, deadline)) {
    if (Notifications taken = emptyMailbox(); !taken.empty()) return taken;
    requireRunning();
  }
  return {};
}

Notifications Agent::emptyMailbox() {
  const bool large = mailbox_->unreadBytes() > 64 * kKiB;
  if (large) expectLongWork();
  Notifications taken = mailbox_->take();
  if (large) transports_.progress(Effort::Messages);  // tells senders that there is room again
  return taken;
}

int Agent::eventFd() {
  const std::lock_guard lock(mutex_);
  if (!eventFd_) {
    eventFd_ = events_->subscribe();
    driver_.countNotificationListeners(+1);
    if (!mailbox_->empty()) eventFd_->signal();
    driver_.handOver();
  }
  return eventFd_->get();
}

}  // namespace sluice
