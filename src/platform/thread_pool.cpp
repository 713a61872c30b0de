#include "platform/thread_pool.h"

#ifdef __linux__
#include <pthread.h>
#endif

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

#include "platform/cores.h"
#include "platform/system.h"

namespace tenun {
namespace {

/// How long an idle thread stays awake: kernels follow each other faster than a sleeping thread wakes.
constexpr std::chrono::microseconds kSpin{1000};

/// A limit that is not positive is none.
thread_local int own_limit = 0;

std::atomic<int>& process_limit() {
  static std::atomic<int> limit = [] {
    // OpenMP takes a list, whose first number is for the outermost loops.
    int threads = 0;
    std::istringstream(environment_variable("OMP_NUM_THREADS").value_or("")) >> threads;
    return threads;
  }();
  return limit;
}

int allowed_threads() {
  const int limit = own_limit > 0 ? own_limit : process_limit().load(std::memory_order_relaxed);
  return limit > 0 ? std::min(limit, thread_count()) : thread_count();
}

/// One turn of a wait. Now and then it gives way, in case the awaited thread has no core.
void relax(int64_t turn) {
  if (turn % 512 == 511) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Pool {
 public:
  explicit Pool(int threads) : runs_(threads) {}

  /// Does nothing, and returns false, while it serves another caller.
  bool run(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body) {
    if (taken_.test_and_set(std::memory_order_acquire)) return false;
    if (threads > started_) start_threads(threads);
    if (threads != allowed_) {
      const std::scoped_lock lock(mutex_);
      allowed_ = threads;
      allow_.notify_all();
    }
    body_ = &body;
    std::fegetenv(&floating_mode_);
    for (int64_t thread = 0; thread < threads; ++thread) {
      runs_[thread].next.store((tasks * thread + threads - 1) / threads, std::memory_order_relaxed);
      runs_[thread].end = (tasks * (thread + 1) + threads - 1) / threads;
    }
    ++round_;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(mutex_);
      wake_.notify_all();
    }
    work(0);
    // A thread that has not joined by now is not waited for.
    ++round_;
    for (int64_t turn = 0; working_ > 0; ++turn) relax(turn);
    taken_.clear(std::memory_order_release);
    return true;
  }

 private:
  struct alignas(64) Run {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  /// The tasks of a thread that cannot be started are taken by the others.
  void start_threads(int threads) {
    try {
      for (int thread = started_; thread < threads; ++thread) {
        std::thread worker([this, thread] { serve(thread); });
#ifdef __linux__
        pthread_setname_np(worker.native_handle(), "tenun");
#endif
        worker.detach();
      }
    } catch (const std::exception& error) {
      warn(std::string("running on fewer threads than cores: ") + error.what());
    }
    started_ = threads;
  }

  void work(int thread) {
    const int threads = allowed_;
    for (int step = 0; step < threads && thread < threads; ++step) {
      Run& run = runs_[(thread + step) % threads];
      for (int64_t task = run.next++; task < run.end; task = run.next++) (*body_)(task, thread);
    }
  }

  void await_change(uint64_t seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    for (int64_t turn = 0; round_ == seen; ++turn) {
      relax(turn);
      if (turn % 64 != 63 || std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [&] { return round_ != seen; });
      --sleepers_;
    }
  }

  [[noreturn]] void serve(int thread) {
    for (uint64_t seen = 0;;) {
      if (thread >= allowed_) {
        std::unique_lock lock(mutex_);
        allow_.wait(lock, [&] { return thread < allowed_; });
      }
      await_change(seen);
      seen = round_;
      if (seen % 2 == 0) continue;
      ++working_;
      if (round_ == seen) {
        std::fesetenv(&floating_mode_);
        work(thread);
      }
      --working_;
    }
  }

  std::atomic_flag taken_;
  int started_ = 1;  ///< The caller is thread 0.
  std::vector<Run> runs_;
  const std::function<void(int64_t, int)>* body_ = nullptr;
  std::fenv_t floating_mode_{};  ///< The caller's, so that no result depends on which thread took its task.
  alignas(64) std::atomic<uint64_t> round_ = 0;  ///< Odd while there may be tasks to take.
  alignas(64) std::atomic<int> working_ = 0;
  std::atomic<int> sleepers_ = 0;
  alignas(64) std::atomic<int> allowed_ = 0;  ///< The threads from this one on sleep through all rounds.
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable allow_;
};

/// Never destroyed, as its threads never end. A forked child has none of them, and starts a pool of its own.
Pool& pool() {
  static Pool* current = [] {
    at_fork(nullptr, nullptr, [] { current = nullptr; });
    return new Pool(thread_count());
  }();
  if (current == nullptr) current = new Pool(thread_count());
  return *current;
}

}  // namespace

int thread_count() {
  static const int count = usable_cores();
  return count;
}

void set_process_thread_limit(int threads) { process_limit() = threads; }
void set_own_thread_limit(int threads) { own_limit = threads; }

ThreadLimit::ThreadLimit(int threads) : outer_(own_limit) {
  if (threads > 0) own_limit = threads;
}

ThreadLimit::~ThreadLimit() { own_limit = outer_; }

void parallel_for(int64_t tasks, const std::function<void(int64_t, int)>& body) {
  const int threads = allowed_threads();
  if (tasks > 1 && threads > 1 && pool().run(tasks, threads, body)) return;
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

void parallel_copy(std::span<const std::byte> from, std::byte* to) {
  constexpr int64_t kMinPart = int64_t{256} << 10;
  const int64_t bytes = std::ssize(from);
  const int64_t parts = bytes < 4 * kMinPart ? 1 : bytes / kMinPart;
  parallel_for(parts, [&](int64_t part, int /*thread*/) {
    const int64_t first = bytes / parts * part;
    std::copy(from.begin() + first, part + 1 == parts ? from.end() : from.begin() + first + bytes / parts, to + first);
  });
}

}  // namespace tenun
