#include "memory/fault_guard.h"

#include <csignal>
#include <mutex>

namespace sluice {

thread_local constinit sigjmp_buf* activeGuard = nullptr;

namespace {

struct sigaction beforeSegv;
struct sigaction beforeBus;

void onFault(int signal, siginfo_t* info, void* context) {
  if (activeGuard) {
    // Returning would restore the mask, and saving it for the jump would cost each copy a system call.
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*activeGuard, 1);
  }
  const struct sigaction& before = signal == SIGSEGV ? beforeSegv : beforeBus;
  if (before.sa_flags & SA_SIGINFO) return before.sa_sigaction(signal, info, context);
  if (before.sa_handler != SIG_DFL && before.sa_handler != SIG_IGN) return before.sa_handler(signal);
  // A real fault comes again on return, with its own registers for the core dump.
  sigaction(signal, &before, nullptr);
  if (info->si_code <= 0) raise(signal);
}

}  // namespace

void installFaultHandler() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction ours {};
    ours.sa_sigaction = onFault;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &ours, &beforeSegv);
    sigaction(SIGBUS, &ours, &beforeBus);
  });
}

}  // namespace sluice
