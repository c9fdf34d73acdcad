#include "net/acceptor.h"

#include <sys/socket.h>

#include <cerrno>

#include "base/log.h"
#include "net/tcp_socket.h"

namespace sluice {
namespace {

// A real peer that is dismissed for either limit dials again.
constexpr size_t kMostCalls = 256;
constexpr Duration kPatience = 5s;

}  // namespace

Acceptor::Acceptor(Reactor& reactor, Fd listener, Greet greet)
    : reactor_(reactor), listener_(std::move(listener)), greet_(std::move(greet)) {
  reactor_.watch(listener_.get(), [this] { acceptAll(); });
}

Acceptor::~Acceptor() {
  reactor_.unwatch(listener_.get());
  while (!calls_.empty()) dismiss(calls_.begin());
}

void Acceptor::acceptAll() {
  // Not more at once, so that a flood cannot hold the thread. The next tick takes the rest.
  behind_ = true;
  for (size_t count = 0; count < kMostCalls / 2; ++count) {
    int cause = 0;
    Fd socket = Fd::from([&] {
      const int fd = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      cause = errno;
      return fd;
    });
    if (!socket) {
      // Any other error is that of one connection, which has broken already.
      const bool starved = cause == EMFILE || cause == ENFILE || cause == ENOBUFS || cause == ENOMEM;
      if (!starved && cause != EAGAIN) continue;
      if (starved && !starved_)
        log(Level::Warn, "cannot accept a peer: {}; see `ulimit -n`", errnoText(cause));
      behind_ = starved_ = starved;
      return;
    }
    const int fd = socket.get();
    std::unique_ptr<Caller> caller;
    try {
      caller = greet_(std::move(socket));
    } catch (const Broken&) {  // it has hung up already
    }
    if (!caller) continue;
    if (calls_.size() == kMostCalls) dismiss(calls_.begin());
    calls_.emplace(++accepted_, Call{fd, std::move(caller)});
    reactor_.watch(fd, [this, number = accepted_] { advance(number); });
  }
}

void Acceptor::advance(uint64_t number) {
  const auto call = calls_.find(number);
  if (call == calls_.end()) return;
  std::unique_ptr<Caller> proven;
  try {
    if (!call->second.caller->advance()) return;
    proven = std::move(call->second.caller);
  } catch (const Error& error) {
    const Level level = error.status() == NIXL_ERR_BACKEND             ? Level::Warn
                        : error.status() == NIXL_ERR_REMOTE_DISCONNECT ? Level::Debug
                                                                       : Level::Info;
    log(level, "turned a caller away: {}", error.what());
  }
  dismiss(call);
  try {
    if (proven) proven->admit();
  } catch (const Broken&) {  // it dials again
  }
}

Acceptor::Calls::iterator Acceptor::dismiss(Calls::iterator call) {
  reactor_.unwatch(call->second.fd);
  return calls_.erase(call);
}

void Acceptor::tick(Duration elapsed) {
  for (auto call = calls_.begin(); call != calls_.end();) {
    call = (call->second.waited += elapsed) > kPatience ? dismiss(call) : std::next(call);
  }
  if (behind_) acceptAll();
}

}  // namespace sluice
