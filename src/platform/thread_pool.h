#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace tenun {

/// The most threads that a parallel loop can use, the caller's among them: one for each usable core. The limits below
/// do not change it, so work is divided in the same way, and gives the same bits, under any of them.
int thread_count();

/// Has parallel loops use at most `threads` threads from now on. Until this is called, OMP_NUM_THREADS is that limit.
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

/// Parallel loops that run in order, any number of times. All threads walk through the list by themselves. In each
/// loop, a thread takes its own share of neighbouring tasks, so that it meets the same data from loop to loop, and then
/// helps the others. It goes on as soon as the loops that the next one awaits are done, so independent loops fill each
/// other's idle ends.
class ParallelLoops {
 public:
  struct Loop {
    int64_t tasks = 0;
    size_t awaited = 0;  ///< So many loops, from the first on, must be done before this one starts.
  };
  using Body = std::function<void(size_t loop, int64_t task, int thread)>;

  explicit ParallelLoops(std::vector<Loop> loops);

  /// Calls `body`, which must not throw, for each task of each loop, and returns when all calls have. It runs on its
  /// own thread alone while other loops have the threads. It works in a forked child too.
  void run(const Body& body);

 private:
  /// Counts tasks over all runs, so that no run has to begin by resetting it.
  using Counter = std::atomic<int64_t>;

  void walk(const Body& body, int thread, int threads);
  void take_share(const Body& body, size_t loop, int share, int thread);
  size_t share_stride() const;
  bool is_done(size_t loop) const;

  std::vector<Loop> loops_;
  bool is_parallel_;
  int shares_ = thread_count();
  int64_t runs_ = 0;            ///< The earlier ones that had several threads.
  std::vector<Counter> taken_;  ///< By share, then by loop.
  std::vector<Counter> done_;   ///< By loop.
};

/// Runs one loop, as `body(task, thread)`.
void parallel_for(int64_t tasks, const std::function<void(int64_t, int)>& body);

/// Copies bytes, on several threads if there are many: one core moves a fraction of what memory can.
void parallel_copy(std::span<const std::byte> from, std::byte* to);

}  // namespace tenun
