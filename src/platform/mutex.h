#pragma once

#include <functional>
#include <mutex>

namespace tenun {

/// A lock whose holder may be running a graph. The `xla` device needs Python's own lock for that, so a thread that has
/// to wait here lets go of Python's first.
class Mutex {
 public:
  void lock() {
    if (!mutex_.try_lock()) wait_for_lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  void wait_for_lock();

  std::mutex mutex_;
};

/// `stand_aside` must call its argument, without the interpreter's lock if this thread has it.
void set_stand_aside(void (*stand_aside)(const std::function<void()>& wait));

}  // namespace tenun
