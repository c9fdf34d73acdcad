#include "transport/shm/peer_process.h"

#include <sys/uio.h>

#include <cerrno>

#include "memory/pages.h"

namespace sluice::shm {

PeerProcess::PeerProcess(Socket socket, SharedMemory bulletin, uint64_t bulletinAddress)
    : socket_(std::move(socket)),
      bulletin_(std::move(bulletin)),
      pid_(socket_.peerPid()),
      nonceAddress_(bulletinAddress + offsetof(Bulletin, nonce)) {}

int PeerProcess::read(std::span<const Piece> pieces) const {
  if (pid_ == 0) return ESRCH;
  std::array<iovec, Chunk::kMaxPieces + 1> ours;
  std::array<iovec, Chunk::kMaxPieces + 1> theirs;
  Token nonce{};
  ours[0] = {nonce.data(), nonce.size()};
  theirs[0] = {pointerTo(nonceAddress_), nonce.size()};
  size_t count = 1;
  size_t bytes = nonce.size();
  for (const Piece& piece : pieces) {
    ours[count] = {piece.to, piece.len};
    theirs[count++] = {const_cast<std::byte*>(piece.from), piece.len};
    bytes += piece.len;
  }
  const ssize_t moved = process_vm_readv(pid_, ours.data(), count, theirs.data(), count, 0);
  if (moved < 0) return errno;
  if (nonce != bulletin().nonce) return ESRCH;
  return static_cast<size_t>(moved) == bytes ? 0 : EFAULT;
}

std::string explainCmaError(int code) {
  switch (code) {
    case ESRCH:
      return "the source process is gone or in another pid namespace";
    case EPERM:
    case EACCES:
    case ENOSYS:
      return fmt::format(
          "the kernel forbids it ({}), as it does under Yama's ptrace_scope, seccomp or another user id",
          errnoText(code));
    case EFAULT:
      return "the memory was freed while still registered, is read-only, or belongs to a device";
    default:
      return fmt::format("it failed on this memory ({})", errnoText(code));
  }
}

}  // namespace sluice::shm
