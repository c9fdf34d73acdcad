#include "transport/shm/task.h"

#include <cerrno>

#include "memory/copy.h"
#include "memory/pages.h"
#include "transport/packing.h"

namespace sluice::shm {

void Task::perform(const Host& host, const PeerProcess& peer) {
  outcome = kind == Kind::Pack     ? pack(host, *job, chunk, slot)
            : kind == Kind::Unpack ? unpack(host, *job, chunk, slot)
                                   : whileRegistered(host, *job, chunk, [&] { return pull(host, peer); });
}

Outcome Task::pull(const Host& host, const PeerProcess& peer) {
  const Sources& sources = job->sources;
  PieceList list;
  job->batch->forEachPiece(chunk, [&](const Segment& piece, size_t group) {
    const std::byte* from =
        sources.empty() ? pointerTo(piece.remote) : sources[group]->translate(piece.remote, piece.len);
    pathRefused |= from == nullptr;
    list.add(pointerTo(piece.local), from, piece.len);
  });
  if (pathRefused) return {NIXL_ERR_BACKEND, "a block lies outside the peer's shared memory"};
  if (!sources.empty()) return copyAs(host.identity.name, list.pieces(), storesFor(job->batch->bytes()));

  const int code = peer.read(list.pieces());
  if (code == 0) return {};
  pathRefused = true;
  return {code == ESRCH ? NIXL_ERR_REMOTE_DISCONNECT : NIXL_ERR_BACKEND,
          "cannot use process_vm_readv: " + explainCmaError(code)};
}

}  // namespace sluice::shm
