#include "transport/shm/acceptor.h"

#include <cerrno>

#include "base/log.h"

namespace sluice::shm {
namespace {

// A real peer that is dismissed for either limit dials again.
constexpr size_t kMostCallers = 128;
constexpr Duration kPatience = 5s;

}  // namespace

Acceptor::Acceptor(const Host& host, const SharedMemory& bulletin, Admit admit)
    : host_(host),
      bulletin_(bulletin),
      admit_(std::move(admit)),
      listener_(Socket::listen(host.identity.instance)) {
  host_.reactor.watch(listener_.fd(), [this] { acceptAll(); });
}

Acceptor::~Acceptor() {
  host_.reactor.unwatch(listener_.fd());
  while (!callers_.empty()) dismiss(callers_.begin());
}

void Acceptor::acceptAll() {
  // Not more at once, so that a flood cannot hold the thread. The next tick takes the rest.
  for (size_t count = 0; count < kMostCallers; ++count) {
    Socket socket = listener_.accept();
    if (!socket) {
      const int cause = errno;
      if (cause != EAGAIN && !starved_)
        log(Level::Warn, "cannot accept a peer: {}; see `ulimit -n`", errnoText(cause));
      behind_ = starved_ = cause != EAGAIN;
      return;
    }
    if (callers_.size() == kMostCallers) dismiss(callers_.begin());
    const int fd = socket.fd();
    callers_.emplace(++accepted_, Caller{Answering(std::move(socket), host_.identity.key)});
    host_.reactor.watch(fd, [this, number = accepted_] { advance(number); });
  }
  behind_ = true;
}

void Acceptor::advance(uint64_t number) {
  const auto caller = callers_.find(number);
  if (caller == callers_.end()) return;
  std::optional<Answering::Joined> joined;
  try {
    joined = caller->second.handshake.advance(bulletin_);
    if (!joined) return;
  } catch (const Error& error) {
    log(error.status() == NIXL_ERR_BACKEND ? Level::Warn : Level::Info, "turned a caller away: {}",
        error.what());
  }
  dismiss(caller);
  if (joined) admit_(std::move(*joined));
}

Acceptor::Callers::iterator Acceptor::dismiss(Callers::iterator caller) {
  host_.reactor.unwatch(caller->second.handshake.fd());
  return callers_.erase(caller);
}

void Acceptor::tick(Duration elapsed) {
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    caller = (caller->second.waited += elapsed) > kPatience ? dismiss(caller) : std::next(caller);
  }
  if (behind_) acceptAll();
}

}  // namespace sluice::shm
