// How two processes come to share a link. Neither hands over anything before the other has proven the key.
//
//   responder: Challenge      initiator: Answer
//   responder: Welcome, with its bulletin
//   initiator: Join, with its bulletin and the link's memory
//   responder: Admission. Until then it may hang up, and the initiator dials again.
#pragma once

#include <optional>

#include "base/crypto.h"
#include "memory/shared_memory.h"
#include "transport/shm/peer_process.h"
#include "transport/shm/socket.h"

namespace sluice::shm {

// Each advance() handles what has arrived, gives a result when the handshake is over, and throws if the other
// side has hung up or broken it: NIXL_ERR_NOT_ALLOWED for a wrong key.

class Handshake {
 public:
  int fd() const { return fd_; }  // also once the socket has been handed on

 protected:
  Handshake(Socket socket, const Token& key) : socket_(std::move(socket)), key_(key) {}

  Socket socket_;
  int fd_ = socket_.fd();
  Token key_;
  Token ours_ = randomToken();
};

class Dialing : public Handshake {
 public:
  Dialing(Socket socket, const Token& key) : Handshake(std::move(socket), key) {}
  std::optional<PeerProcess> advance(const SharedMemory& bulletin, const SharedMemory& link);

 private:
  std::optional<Token> theirs_;
  SharedMemory theirBulletin_;  // once welcomed
  uint64_t theirBulletinAddress_ = 0;
};

class Answering : public Handshake {
 public:
  struct Joined {
    PeerProcess peer;
    SharedMemory link;
  };

  Answering(Socket socket, const Token& key);
  std::optional<Joined> advance(const SharedMemory& bulletin);

 private:
  bool proven_ = false;
};

}  // namespace sluice::shm
