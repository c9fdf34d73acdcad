#include "transport/copy_job.h"

#include "base/sync.h"

namespace sluice {

void CopyJob::awaitCopies() const {
  if (copying == 0) return;
  for (const Instant began = Clock::now(); copying > 0;) backOff(Clock::now() - began);
}

Seconds typicalCopyTime(const Batch& batch) {
  return 1us + 20ns * batch.segments().size() + Seconds(static_cast<double>(batch.bytes()) / 12e9);
}

void expectCopy(const Chunk& chunk) {
  if (chunk.bytes > 16 * kKiB) expectLongWork();
}

}  // namespace sluice
