#pragma once

#include <Python.h>
#include <unistd.h>

#include "base/sync.h"

namespace sluice::python {

// Drops the GIL if the engine's work in this scope turns out to be long. Dropping it for short calls would
// cost a busy interpreter milliseconds each time to get it back. No Python object may be touched in it.
class GilScope final : LongWorkHook {
 public:
  GilScope() { installed = this; }
  GilScope(const GilScope&) = delete;
  GilScope& operator=(const GilScope&) = delete;

  ~GilScope() {
    if (!released_) {
      installed = nullptr;
      return;
    }
    try {
      PyEval_RestoreThread(released_);
    } catch (...) {
      // An exiting interpreter ends its daemon threads here by unwinding them, which would abort the process.
      // Wait for the exit instead, as Python itself does from 3.14.
      for (;;) pause();
    }
  }

 private:
  void onLongWork() override { released_ = PyEval_SaveThread(); }

  PyThreadState* released_ = nullptr;
};

template <class Body>
auto withGilScope(Body body) {
  const GilScope scope;
  return body();
}

}  // namespace sluice::python
