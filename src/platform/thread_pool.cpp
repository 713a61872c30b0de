#include "platform/thread_pool.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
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
#include "platform/thread.h"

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
#if defined(__x86_64__) || defined(_M_X64)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Pool {
 public:
  /// Calls `work(0)`, and `work(thread)` on each other thread that joins meanwhile. Does nothing, and returns false,
  /// while it serves another caller.
  bool run(int threads, const std::function<void(int)>& work) {
    if (taken_.test_and_set(std::memory_order_acquire)) return false;
    if (threads > started_) start_threads(threads);
    if (threads != allowed_) {
      const std::scoped_lock lock(mutex_);
      allowed_ = threads;
      allow_.notify_all();
    }
    work_ = &work;
    std::fegetenv(&floating_mode_);
    ++round_;
    wake_sleepers();
    work(0);
    // A thread that has not joined by now is not waited for.
    ++round_;
    for (int64_t turn = 0; working_ > 0; ++turn) relax(turn);
    taken_.clear(std::memory_order_release);
    return true;
  }

  /// Whoever makes `holds` true must then call `wake_sleepers`. The caller's thread never sleeps.
  void await(int thread, const auto& holds) {
    if (holds()) return;
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    for (int64_t turn = 0; !holds(); ++turn) {
      relax(turn);
      if (thread == 0 || turn % 64 != 63 || std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, holds);
      --sleepers_;
    }
  }

  void wake_sleepers() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

 private:
  /// The tasks of a thread that cannot be started are taken by the others.
  void start_threads(int threads) {
    try {
      for (int thread = started_; thread < threads; ++thread) start_detached_thread([this, thread] { serve(thread); });
    } catch (const std::exception& error) {
      warn(std::string("running on fewer threads than cores: ") + error.what());
    }
    started_ = threads;
  }

  [[noreturn]] void serve(int thread) {
    for (uint64_t seen = 0;;) {
      if (thread >= allowed_) {
        std::unique_lock lock(mutex_);
        allow_.wait(lock, [&] { return thread < allowed_; });
      }
      await(thread, [&] { return round_ != seen; });
      seen = round_;
      if (seen % 2 == 0) continue;
      ++working_;
      if (round_ == seen && thread < allowed_) {
        std::fesetenv(&floating_mode_);
        (*work_)(thread);
      }
      --working_;
    }
  }

  std::atomic_flag taken_;
  int started_ = 1;                              ///< The caller is thread 0.
  alignas(64) std::atomic<uint64_t> round_ = 0;  ///< Odd while there may be tasks to take.
  const std::function<void(int)>* work_ = nullptr;
  std::fenv_t floating_mode_{};  ///< The caller's, so that no result depends on which thread took its task.
  alignas(64) std::atomic<int> working_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<int> allowed_ = 0;  ///< The threads from this one on sleep through all rounds.
  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable allow_;
};

/// Never destroyed, as its threads never end. A forked child has none of them, and starts a pool of its own.
Pool& pool() {
  static Pool* current = [] {
    at_fork(nullptr, nullptr, [] { current = nullptr; });
    return new Pool;
  }();
  if (current == nullptr) current = new Pool;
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

ParallelLoops::ParallelLoops(std::vector<Loop> loops)
    : loops_(std::move(loops)),
      is_parallel_(std::ranges::any_of(loops_, [](const Loop& loop) { return loop.tasks > 1; })),
      taken_(is_parallel_ ? shares_ * share_stride() : 0),
      done_(is_parallel_ ? loops_.size() : 0) {}

void ParallelLoops::run(const Body& body) {
  const int threads = is_parallel_ ? allowed_threads() : 1;
  if (threads > 1 && pool().run(threads, [&](int thread) { walk(body, thread, threads); })) {
    ++runs_;
    return;
  }
  for (size_t loop = 0; loop < loops_.size(); ++loop) {
    for (int64_t task = 0; task < loops_[loop].tasks; ++task) body(loop, task, 0);
  }
}

void ParallelLoops::walk(const Body& body, int thread, int threads) {
  const int own_share = thread * shares_ / threads;
  size_t known_done = 0;
  for (size_t loop = 0; loop < loops_.size(); ++loop) {
    for (; known_done < loops_[loop].awaited; ++known_done) pool().await(thread, [&] { return is_done(known_done); });
    for (int step = 0; step < shares_ && !is_done(loop); ++step)
      take_share(body, loop, (own_share + step) % shares_, thread);
  }
}

/// Runs those of a share's tasks that no other thread takes first.
void ParallelLoops::take_share(const Body& body, size_t loop, int share, int thread) {
  const auto first_task_of = [&](int64_t some_share) {
    return (loops_[loop].tasks * some_share + shares_ - 1) / shares_;
  };
  const int64_t first = first_task_of(share);
  const int64_t length = first_task_of(share + 1) - first;
  const int64_t taken_earlier = runs_ * length;
  Counter& counter = taken_[share * share_stride() + loop];
  int64_t finished = 0;
  for (int64_t taken = counter.load(std::memory_order_relaxed); taken < taken_earlier + length;) {
    if (!counter.compare_exchange_weak(taken, taken + 1, std::memory_order_relaxed)) continue;
    body(loop, first + taken - taken_earlier, thread);
    ++finished;
    ++taken;
  }
  if (finished == 0) return;
  done_[loop] += finished;
  if (is_done(loop)) pool().wake_sleepers();
}

/// A cache line parts the counters of neighbouring shares.
size_t ParallelLoops::share_stride() const { return loops_.size() + 64 / sizeof(Counter); }

bool ParallelLoops::is_done(size_t loop) const { return done_[loop] == (runs_ + 1) * loops_[loop].tasks; }

void parallel_for(int64_t tasks, const std::function<void(int64_t, int)>& body) {
  ParallelLoops loops({ParallelLoops::Loop{tasks}});
  loops.run([&](size_t /*loop*/, int64_t task, int thread) { body(task, thread); });
}

void parallel_copy(std::span<const std::byte> from, std::byte* to) {
  constexpr int64_t kMinPart = int64_t{256} << 10;
  const int64_t bytes = std::ssize(from);
  if (bytes < 4 * kMinPart) {
    std::copy_n(from.data(), bytes, to);  // In libstdc++ 12, `ranges::copy` goes byte by byte.
    return;
  }
  const int64_t parts = bytes / kMinPart;
  parallel_for(parts, [&](int64_t part, int /*thread*/) {
    const int64_t first = bytes / parts * part;
    std::copy(from.begin() + first, part + 1 == parts ? from.end() : from.begin() + first + bytes / parts, to + first);
  });
}

}  // namespace tenun
