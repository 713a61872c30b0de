#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

bool has_gil();

// Python ends a daemon thread that asks for the GIL after its own end, by unwinding the thread's stack. That would
// abort the process at the first destructor, so with these guards the thread sleeps until the process is gone.

class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil();
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_{};
};

}  // namespace tenun
