#include "transport/shm/task.h"

#include <cerrno>

#include "memory/copy.h"
#include "memory/pages.h"

namespace sluice::shm {

void pack(const Batch& batch, const Chunk& chunk, std::byte* packed) {
  PieceList list;
  batch.forEachPiece(chunk, [&](const Segment& piece, size_t) {
    list.add(packed, pointerTo(piece.local), piece.len);
    packed += piece.len;
  });
  copyPieces(list.pieces(), Stores::Cached);
}

void unpack(const Batch& batch, const Chunk& chunk, const std::byte* packed) {
  PieceList list;
  batch.forEachPiece(chunk, [&](const Segment& piece, size_t) {
    list.add(pointerTo(piece.local), packed, piece.len);
    packed += piece.len;
  });
  copyPieces(list.pieces(), storesFor(batch.bytes()));
}

void Task::perform(const Host& host, const PeerProcess& peer) {
  expectCopy(chunk);
  const Batch& batch = *job->batch;
  const RegionMap::Pin pin = host.regions->pin();
  outcome = stillRegistered(batch, chunk, kLocal, *host.regions, job->checkedAt, host.identity.name);
  if (!outcome.ok()) return;
  switch (kind) {
    case Kind::Pack:
      return pack(batch, chunk, slot);
    case Kind::Unpack:
      return unpack(batch, chunk, slot);
    case Kind::Pull:
      return pull(peer);
  }
}

void Task::pull(const PeerProcess& peer) {
  const Sources& sources = job->sources;
  PieceList list;
  job->batch->forEachPiece(chunk, [&](const Segment& piece, size_t group) {
    const std::byte* from =
        sources.empty() ? pointerTo(piece.remote) : sources[group]->translate(piece.remote, piece.len);
    pathRefused |= from == nullptr;
    list.add(pointerTo(piece.local), from, piece.len);
  });
  if (pathRefused) {
    outcome = {NIXL_ERR_BACKEND, "a block lies outside the peer's shared memory"};
  } else if (!sources.empty()) {
    copyPieces(list.pieces(), storesFor(job->batch->bytes()));
  } else if (const int code = peer.read(list.pieces())) {
    pathRefused = true;
    outcome = {code == ESRCH ? NIXL_ERR_REMOTE_DISCONNECT : NIXL_ERR_BACKEND,
               "cannot use process_vm_readv: " + explainCmaError(code)};
  }
}

}  // namespace sluice::shm
