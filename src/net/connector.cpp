#include "net/connector.h"

#include <netdb.h>

#include <thread>

#include "base/event_fd.h"

namespace sluice {

struct Connector::Lookup {
  std::vector<Ip> addresses;
  int error = 0;
  std::atomic<bool> done{false};
  EventFd doneEvent;

  void run(const std::string& host, int flags) {
    addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    error = getaddrinfo(host.c_str(), nullptr, &hints, &first);
    if (error != 0) return;
    for (const addrinfo* each = first; each; each = each->ai_next)
      addresses.push_back(Ip::of(*each->ai_addr));
    freeaddrinfo(first);
  }
};

Connector::Connector(Reactor& reactor, Endpoint endpoint)
    : reactor_(reactor), endpoint_(std::move(endpoint)), lookup_(std::make_shared<Lookup>()) {
  lookup_->run(endpoint_.host, AI_NUMERICHOST);
  lookup_->done = lookup_->error == 0;
  if (!lookup_->done) {
    // A name server can take a minute to fail, and the call cannot be interrupted.
    std::thread([lookup = lookup_, host = endpoint_.host] {
      lookup->run(host, 0);
      lookup->done = true;
      lookup->doneEvent.signal();
    }).detach();
  }
  reactor_.watch(lookup_->doneEvent.get(), [] {});
}

Connector::~Connector() {
  reactor_.unwatch(lookup_->doneEvent.get());
}

const std::vector<Ip>* Connector::addresses() const {
  if (!lookup_->done) return nullptr;
  if (lookup_->error != 0)
    fail(NIXL_ERR_NOT_FOUND, "cannot look up the host: {}", gai_strerror(lookup_->error));
  return &lookup_->addresses;
}

std::unique_ptr<Line> Connector::advance() {
  if (!addresses()) return nullptr;
  if (!std::exchange(dialed_, true)) {
    for (const Ip& ip : *addresses()) {
      try {
        attempts_.emplace_back(std::make_unique<Line>(TcpSocket::connect({}, ip, endpoint_.port)))
            ->wakes(reactor_);
      } catch (const Broken& broken) {
        failure_ = broken.what();
      }
    }
  }
  for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
    try {
      (*attempt)->socket().requireUnbroken();
      if ((*attempt)->socket().established()) return std::move(*attempt);
      ++attempt;
    } catch (const Broken& broken) {
      failure_ = broken.what();
      attempt = attempts_.erase(attempt);
    }
  }
  if (attempts_.empty()) throw Broken(failure_);
  return nullptr;
}

}  // namespace sluice
