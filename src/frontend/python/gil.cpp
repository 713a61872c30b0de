#include "frontend/python/gil.h"

#include <thread>

namespace tenun {
namespace {

template <typename Ask>
NB_NOINLINE void ask_or_sleep(const Ask& ask) {
  struct Sleeper {
    bool is_refused = true;
    ~Sleeper() {
      while (is_refused) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } sleeper;
  ask();
  sleeper.is_refused = false;
}

}  // namespace

bool has_gil() {
#ifdef Py_LIMITED_API
  // The stable ABI lacks PyGILState_Check. From Python 3.12 on, only a thread with the GIL has a current state.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

WithoutGil::~WithoutGil() {
  ask_or_sleep([this] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() {
  ask_or_sleep([this] { state_ = PyGILState_Ensure(); });
}

}  // namespace tenun
