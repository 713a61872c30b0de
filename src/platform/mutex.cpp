#include "platform/mutex.h"

#include <atomic>

namespace tenun {
namespace {

std::atomic<void (*)(const std::function<void()>&)> aside = +[](const std::function<void()>& wait) { wait(); };

}  // namespace

void Mutex::wait_for_lock() {
  aside.load()([this] {
    while (state_.exchange(State::Awaited) != State::Free) state_.wait(State::Awaited);
  });
}

void Mutex::wake_waiter() { state_.notify_one(); }

void set_stand_aside(void (*stand_aside)(const std::function<void()>& wait)) { aside = stand_aside; }

}  // namespace tenun
