// How a connection becomes a stream. Its steps have fixed sizes, and nothing else is read before them.
//
//   responder: Challenge, with its instance. An initiator that only probes the way hangs up here.
//   initiator: Answer, with the Hello
//   responder: Welcome, once nothing of an earlier epoch can land any more
#pragma once

#include <array>
#include <optional>

#include "base/crypto.h"
#include "net/tcp_socket.h"
#include "transport/tcp/wire.h"
#include "transport/transport.h"

namespace sluice::tcp {

// Each advance() handles what has arrived and says whether the handshake is over. It throws Broken,
// NIXL_ERR_MISMATCH if the other side is someone else, or NIXL_ERR_NOT_ALLOWED for a wrong key.

class Handshake {
 public:
  TcpSocket socket;

 protected:
  Handshake(TcpSocket connected, const Token& key) : socket(std::move(connected)), key_(key) {}

  template <class Step>
  std::optional<Step> receive();
  Token proof(std::string_view role, const Token& challenge, const Token& response, const Hello& hello) const;

  Token key_;
  Token ours_ = randomToken();

 private:
  std::array<char, 128> step_{};
  size_t received_ = 0;  // bytes of it
};

class Dialing : public Handshake {
 public:
  // Without a `hello` it is a probe.
  Dialing(TcpSocket connecting, const Identity& peer, std::optional<Hello> hello)
      : Handshake(std::move(connecting), peer.key), instance_(peer.instance), hello_(hello) {}

  bool advance();
  const std::optional<Hello>& hello() const { return hello_; }
  bool answered() const { return theirs_.has_value(); }

 private:
  uint64_t instance_;
  std::optional<Hello> hello_;
  std::optional<Token> theirs_;
};

class Answering : public Handshake {
 public:
  Answering(TcpSocket accepted, const Identity& self);

  bool advance();
  // Both only once it is over.
  const Hello& hello() const { return hello_; }
  void welcome() const;

 private:
  Hello hello_{};
  Token theirs_{};
};

}  // namespace sluice::tcp
