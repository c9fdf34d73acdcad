// Programs free memory that is still registered, and register read-only mappings. A peer's request for such
// memory must fail, not kill its owner, so copies run under a handler for SIGSEGV and SIGBUS.
#pragma once

#include <atomic>
#include <csetjmp>

namespace sluice {

// Once per process. Faults outside a guarded copy go on to the handler that was there before.
void installFaultHandler();

// Initial-exec, so that the handler can read it on any thread without allocating.
[[gnu::tls_model("initial-exec")]] extern thread_local constinit sigjmp_buf* activeGuard;

// False if `copy` touched memory that it may not. It is then cut off, so it must own nothing.
template <class Copy>
bool survives(Copy copy) {
  sigjmp_buf landing;
  const bool faulted = sigsetjmp(landing, 0) != 0;
  if (!faulted) {
    activeGuard = &landing;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    copy();
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  activeGuard = nullptr;
  return !faulted;
}

}  // namespace sluice
