#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

namespace tenun {

/// A lock whose holder may be running a graph. The `xla` device needs Python's own lock for that, so a thread that has
/// to wait here lets go of Python's first. It is taken for each node, and `std::mutex` takes twice as long.
class Mutex {
 public:
  void lock() {
    State expected = State::Free;
    if (!state_.compare_exchange_strong(expected, State::Held, std::memory_order_acquire)) wait_for_lock();
  }
  void unlock() {
    if (state_.exchange(State::Free) == State::Awaited) wake_waiter();
  }

 private:
  enum class State : int32_t { Free, Held, Awaited };  // NOLINT(performance-enum-size): systems wait on 32 bits.

  // Neither may be inline: libstdc++ counts waiters in a table of which each library has its own.
  void wait_for_lock();
  void wake_waiter();

  std::atomic<State> state_ = State::Free;
};

/// A lock for a few instructions that wait for nothing. It costs one atomic operation, where a mutex costs two.
class SpinLock {
 public:
  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_ = false;
};

/// `stand_aside` must call its argument, without the interpreter's lock if this thread has it.
void set_stand_aside(void (*stand_aside)(const std::function<void()>& wait));

}  // namespace tenun
