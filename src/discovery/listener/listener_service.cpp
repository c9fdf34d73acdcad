#include "discovery/listener/listener_service.h"

#include <map>

#include "base/codec.h"
#include "discovery/listener/courier.h"
#include "discovery/listener/server.h"

namespace sluice {
namespace listener {
namespace {

class DirectService final : public Service {
 public:
  DirectService(const ServiceContext& context, std::optional<uint16_t> listenPort)
      : context_(context),
        trust_(Trust::read(context.settings)),
        patience_(std::chrono::ceil<Duration>(
            Seconds(context.settings.number("SLUICE_LISTENER_TIMEOUT", 0, 1e9).value_or(600)))) {
    if (listenPort) server_.emplace(reactor_, trust_, context.subscriber, *listenPort);
  }

  uint16_t port() const { return server_ ? server_->port() : 0; }

  void publish(const Endpoint& to, const std::string& label, std::string blob) override {
    courier(to).add({Kind::Load, std::move(blob), "", /*whole=*/!label.empty()});
  }
  void fetch(const Endpoint& from, const std::string& name, const std::string& /*label*/) override {
    courier(from).add({Kind::Fetch, "", name});
  }
  void withdraw(const Endpoint& at) override {
    courier(at).add({Kind::Forget, std::string(bytesOf(context_.instance)) + context_.name, ""});
  }

  void unfollow(const std::string& name) override {
    for (auto& [endpoint, each] : couriers_) each.dropFetchesOf(name);
  }

  Status work() override {
    Status all{server_ ? server_->work() : Instant::max(), false};
    for (auto next = couriers_.begin(); next != couriers_.end();) {
      const Status status = next->second.work();
      if (!next->second.finished()) all = {std::min(all.due, status.due), all.sending || status.sending};
      next = next->second.finished() ? couriers_.erase(next) : std::next(next);
    }
    return all;
  }

  void sleepUntil(Instant due) override { reactor_.dispatchUntil(due); }
  void wake() override { reactor_.wake(); }

 private:
  Courier& courier(const Endpoint& endpoint) {
    return couriers_.try_emplace(endpoint, reactor_, trust_, context_.subscriber, endpoint, patience_)
        .first->second;
  }

  const ServiceContext context_;
  const Trust trust_;
  const Duration patience_;
  Reactor reactor_;
  std::optional<Server> server_;
  std::map<Endpoint, Courier> couriers_;
};

}  // namespace
}  // namespace listener

ListenerService createListenerService(const ServiceContext& context, std::optional<uint16_t> listenPort) {
  auto service = std::make_unique<listener::DirectService>(context, listenPort);
  const uint16_t port = service->port();
  return {std::move(service), port};
}

}  // namespace sluice
