#pragma once

#include <sys/types.h>

#include <span>
#include <string>

#include "base/error.h"
#include "memory/copy.h"
#include "memory/shared_memory.h"
#include "transport/shm/layout.h"
#include "transport/shm/socket.h"

namespace sluice::shm {

// The other end of a link, once it has proven the key.
class PeerProcess {
 public:
  PeerProcess() = default;
  // `bulletinAddress` is where the peer has its bulletin.
  PeerProcess(Socket socket, SharedMemory bulletin, uint64_t bulletinAddress);

  const Socket& socket() const { return socket_; }
  const Bulletin& bulletin() const { return *reinterpret_cast<const Bulletin*>(bulletin_.data()); }

  // Copies from the peer's addresses with process_vm_readv, and gives 0 or an errno. The same call reads the
  // peer's nonce, so bytes of a process that took over its pid never count.
  int read(std::span<const Piece> pieces) const;

 private:
  Socket socket_;
  SharedMemory bulletin_;
  pid_t pid_ = 0;
  uint64_t nonceAddress_ = 0;
};

// Why PeerProcess::read gave this errno, and the cure.
std::string explainCmaError(int code);

}  // namespace sluice::shm
