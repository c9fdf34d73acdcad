// Keeps an initiator supplied with streams. It probes every way to the peer at once, dials on those that
// answer, and tells a dead peer from a cut link. Its owner's lock guards it.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/reactor.h"
#include "transport/tcp/address.h"
#include "transport/tcp/handshake.h"

namespace sluice::tcp {

class Dialer {
 public:
  // What the owner must act on.
  struct News {
    std::vector<std::pair<Role, TcpSocket>> streams;
    std::string restart;  // why it must drop this epoch's streams and call restart()
    Outcome refused;      // why its requests should fail now, though a later try may work
    Outcome gone;         // for good
  };

  // `onActivity` runs on the reactor's thread, and must call advance().
  Dialer(Reactor& reactor, Reactor::Handler onActivity, Identity peer, const std::vector<Way>& ways,
         unsigned bulkStreams);

  News advance();
  News tick(Duration elapsed);
  // The owner has dropped its streams.
  void restart();
  // A request has come, so what failed before is worth trying again soon.
  void hurry();
  void stop();
  void addWays(const std::vector<Way>& ways);
  // A bulk stream to this address has broken, so others go first for a while: it may pass only small packets.
  void bench(const Ip& target);

  void setWatchful(bool watchful) const;
  bool lacksLifeline() const { return !lifeline_ && !leads_.empty(); }
  std::string describeStreams() const;
  std::string describeFailures() const;

 private:
  struct Lead {
    Way way;
    bool up = false;
    bool everUp = false;
    Ip local{};                // where the kernel sends from
    unsigned bulkStreams = 0;  // those being dialled too
    Duration retryIn{};
    Duration backOff{};
    std::string failure{};
    bool refused = false;
    bool someoneElse = false;
    Duration benchedFor{};
    Duration nextBench{};
  };
  struct Attempt {
    Lead* lead;
    Dialing handshake;
    Duration age{};
  };

  void heedLifeline();
  void dropLifeline();
  void succeed(Attempt& attempt);
  void noteFailure(Lead& lead, std::optional<Role> role, const Error& error);
  void judge();
  void endAttempt(const Attempt& attempt, const Error& error);
  void launchAll();
  void launch(Lead& lead, std::optional<Role> role);
  std::vector<Lead*> chooseLeads();
  void abandonAttempts();

  Reactor& reactor_;
  const Reactor::Handler onActivity_;
  const Identity peer_;
  const unsigned bulkStreams_;
  const uint64_t session_ = randomId();
  uint32_t epoch_ = 0;

  std::deque<Lead> leads_;
  std::list<Attempt> attempts_;
  std::optional<TcpSocket> lifeline_;
  bool dialedLifeline_ = false;
  bool dialedControl_ = false;
  bool everConnected_ = false;
  bool regrouping_ = false;  // the coming restart is our own choice, and the ways still work
  bool restartedThisTick_ = false;
  std::optional<Duration> sinceFarewell_;  // since the peer closed the lifeline
  std::optional<Duration> sinceRefusal_;   // since the refusals began
  News news_;
};

}  // namespace sluice::tcp
