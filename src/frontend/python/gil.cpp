#include "frontend/python/gil.h"

#include <thread>

namespace tenun {
namespace {

template <typename Ask>
[[gnu::noinline]] void ask_or_sleep(const Ask& ask) {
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

WithoutGil::~WithoutGil() {
  ask_or_sleep([this] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() {
  ask_or_sleep([this] { state_ = PyGILState_Ensure(); });
}

}  // namespace tenun
