#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace tenun {

/// The most threads that `parallel_for` can use, the caller's among them: one for each usable core. The limits below do
/// not change it, so work is divided in the same way, and gives the same bits, under any of them.
int thread_count();

/// Has `parallel_for` use at most `threads` threads from now on. Until this is called, OMP_NUM_THREADS is that limit.
void set_process_thread_limit(int threads);

/// The same for this thread's calls alone, in place of the process's limit.
void set_own_thread_limit(int threads);

/// While it lives, `threads` is this thread's own limit. Zero changes nothing.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int outer_;
};

/// Calls `body(task, thread)` for each task in 0 .. tasks - 1, and returns when all have. Each thread starts on its own
/// run of neighbouring tasks, so that it meets the same data from call to call, and then helps the others. `body` must
/// not throw. A call that overlaps another runs on its own thread alone. It works in a forked child too.
void parallel_for(int64_t tasks, const std::function<void(int64_t, int)>& body);

/// Copies bytes, on several threads if there are many: one core moves a fraction of what memory can.
void parallel_copy(std::span<const std::byte> from, std::byte* to);

}  // namespace tenun
