// The system calls that move a file's bytes.
#pragma once

#include <sys/uio.h>

#include <climits>

#include "storage/posix/backlog.h"

namespace sluice::storage::posix {

// What one call can move: bytes that are contiguous in the file.
inline Slice takeRun(Slice& slice, uint64_t most) {
  return slice.take(most, 0, IOV_MAX);
}

// Fills `vectors`, which has room for each piece of the run. Gives how many it took.
size_t describeMemory(const Slice& run, iovec* vectors);

// Reads as far as the page cache has the bytes, and never waits for a disk. Gives what is left.
Slice readCached(const Work& work, Slice slice);

// Moves all of a run however long that takes, or reports the segments that it could not.
void moveRun(const Work& work, Slice run);

void syncFile(const Work& work);

}  // namespace sluice::storage::posix
