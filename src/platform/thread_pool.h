#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace tenun {

/// The threads that `parallel_for` uses, the caller's among them: one for each usable core.
int thread_count();

/// While it lives, this thread's calls of `parallel_for` use at most `threads` threads. Zero sets no limit.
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
