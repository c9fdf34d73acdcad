#include "discovery/listener/server.h"

#include "base/codec.h"
#include "base/log.h"
#include "discovery/listener/local_door.h"

namespace sluice::listener {
namespace {

constexpr Duration kTickPeriod = 250ms;
constexpr Duration kIdleLimit = 10s;     // callers hang up when they have their answers
constexpr Duration kRefusalQuiet = 10s;  // so that strangers cannot fill the log

}  // namespace

struct Server::Caller final : Acceptor::Caller {
  Caller(Server& owner, std::unique_ptr<Conversation> begun)
      : server(owner), conversation(std::move(begun)) {}

  bool advance() override {
    try {
      return conversation->shakeHands();
    } catch (const Error& error) {
      if (error.status() == NIXL_ERR_NOT_ALLOWED) server.noteRefusal(address, error);
      throw;
    }
  }
  void admit() override {
    conversation->line().wakes(server.reactor_);
    server.conversations_.push_back(std::move(conversation));
  }

  Server& server;
  std::unique_ptr<Conversation> conversation;
  std::string address = conversation->line().socket().peerIp().text();
};

Server::Server(Reactor& reactor, const Trust& trust, Subscriber& subscriber, uint16_t port)
    : reactor_(reactor), trust_(trust), subscriber_(subscriber) {
  // The local door opens first, since a caller who finds the port and no door is taken for a stranger.
  auto listener = TcpSocket::listen({port, port, "choose another listen_port, or 0 for any that is free"},
                                    [&](uint16_t bound) {
                                      local_.emplace(reactor, openLocalDoor(bound), [this](Fd socket) {
                                        return isSameUser(socket) ? greet(std::move(socket), true) : nullptr;
                                      });
                                    });
  port_ = listener.port;
  network_.emplace(reactor, std::move(listener.fd),
                   [this](Fd socket) { return greet(std::move(socket), false); });
}

std::unique_ptr<Acceptor::Caller> Server::greet(Fd socket, bool sameUser) {
  auto line = std::make_unique<Line>(TcpSocket(std::move(socket)));
  return std::make_unique<Caller>(
      *this, std::make_unique<Conversation>(Conversation::End::Listener, std::move(line), trust_, sameUser));
}

void Server::noteRefusal(const std::string& caller, const Error& error) {
  if (Clock::now() < quietUntil_) return;
  quietUntil_ = Clock::now() + kRefusalQuiet;
  log(Level::Warn, "the listener on port {} refused a caller from {}, as {}", port_, caller, error.what());
}

Instant Server::work() {
  if (const Instant now = Clock::now(); now - lastTick_ >= kTickPeriod) {
    lastTick_ = now;
    local_->tick(kTickPeriod);
    network_->tick(kTickPeriod);
  }
  conversations_.remove_if([&](const auto& conversation) { return !serve(*conversation); });
  return lastTick_ + kTickPeriod;
}

// False once it is over.
bool Server::serve(Conversation& conversation) {
  try {
    while (conversation.line().flush()) {
      const auto request = conversation.receive();
      if (!request) break;
      const Message reply = answer(*request);
      conversation.send(reply.kind, reply.body);
    }
    return Clock::now() - conversation.line().lastActive() < kIdleLimit;
  } catch (const Error&) {
    return false;
  }
}

Message Server::answer(const Message& request) {
  try {
    Reader body(request.body, "a request");
    if (request.kind == Kind::Fetch) {
      Subscriber::Own own = subscriber_.own();
      return {own.hasRegions ? Kind::Done : Kind::DoneBare, std::move(own.metadata)};
    }
    if (request.kind == Kind::Forget) {
      const auto instance = body.get<uint64_t>();
      subscriber_.unload(std::string(body.rest()), instance);
    } else {
      body.require(request.kind == Kind::Load);
      subscriber_.load(request.body);
    }
    return {Kind::Done, ""};
  } catch (const Error& error) {
    log(Level::Error, "the listener on port {} cannot do as a peer asks: {}", port_, error.what());
    return {Kind::Failed, error.what()};
  }
}

}  // namespace sluice::listener
