#pragma once

#include <functional>
#include <map>

#include "transport/shm/handshake.h"
#include "transport/transport.h"

namespace sluice::shm {

// Listens for peers and admits those that prove the key. Strangers cost bounded time and descriptors. It
// lives on the progress thread.
class Acceptor {
 public:
  using Admit = std::function<void(Answering::Joined)>;

  Acceptor(const Host& host, const SharedMemory& bulletin, Admit admit);
  ~Acceptor();

  void tick(Duration elapsed);

 private:
  struct Caller {
    Answering handshake;
    Duration waited{};
  };
  using Callers = std::map<uint64_t, Caller>;  // oldest first

  void acceptAll();
  void advance(uint64_t number);
  Callers::iterator dismiss(Callers::iterator caller);

  const Host& host_;
  const SharedMemory& bulletin_;
  Admit admit_;
  Socket listener_;
  Callers callers_;
  uint64_t accepted_ = 0;
  bool behind_ = false;   // callers may be waiting, of whom no event will tell
  bool starved_ = false;  // of descriptors
};

}  // namespace sluice::shm
