// What the runtime shares between threads. `make test-threads` runs this under ThreadSanitizer.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <chrono>
#include <random>
#include <thread>

#include "environment.h"
#include "ops/arithmetic.h"
#include "platform/system.h"
#include "platform/thread_pool.h"
#include "record/recorder.h"

namespace tenun::test {
namespace {

constexpr int kThreads = 4;

void on_each_thread(const std::function<void(int)>& work) {
  std::array<std::thread, kThreads> threads;
  for (int thread = 0; thread < kThreads; ++thread) threads[thread] = std::thread(work, thread);
  for (std::thread& thread : threads) thread.join();
}

/// TENUN_DEVICE may hold the device suite's list.
void open_recorder_on_cpu() {
  const std::string given = environment_variable("TENUN_DEVICE").value_or("");
  set_variable("TENUN_DEVICE", "cpu");
  Recorder::instance();
  set_variable("TENUN_DEVICE", given);
}

Tensor filled(int64_t size, int32_t value) {
  const std::vector<int32_t> elements(size, value);
  return GraphBuilder::upload({DType::I32, {size}}, std::as_bytes(std::span(elements)));
}

std::vector<int32_t> read(const Tensor& tensor) {
  std::vector<int32_t> elements(tensor.elements());
  GraphBuilder::read(tensor, std::as_writable_bytes(std::span(elements)));
  return elements;
}

TEST(Threads, EachTaskRunsOnceWhoeverHasThePool) {
  on_each_thread([](int thread) {
    const ThreadLimit limit(thread);
    for (int tasks = 0; tasks < 300; ++tasks) {
      std::vector<int> runs(tasks);
      parallel_for(tasks, [&](int64_t task, int /*thread*/) { ++runs[task]; });
      ASSERT_EQ(runs, std::vector<int>(tasks, 1));
    }
  });
}

TEST(Threads, ALoopSeesTheLoopsThatItAwaits) {
  on_each_thread([](int thread) {
    std::mt19937 random(thread);
    std::vector<ParallelLoops::Loop> shapes;
    std::vector<std::vector<int>> runs;
    for (size_t loop = 0; loop < 60; ++loop) {
      const size_t overlapped = std::min<size_t>(loop, random() % 3);
      shapes.push_back({static_cast<int64_t>(random() % 9), loop - overlapped});
      runs.emplace_back(shapes.back().tasks);
    }
    ParallelLoops loops(shapes);
    for (int run = 1; run <= 40; ++run) {
      const ThreadLimit limit(run % 4);
      loops.run([&](size_t loop, int64_t task, int /*thread*/) {
        // The other threads fall asleep meanwhile.
        if (loop == static_cast<size_t>(run) && task == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
        for (const std::vector<int>& awaited : std::span(runs).first(shapes[loop].awaited))
          EXPECT_EQ(std::ranges::count(awaited, run), std::ssize(awaited));
        ++runs[loop][task];
      });
      for (const std::vector<int>& tasks : runs) ASSERT_EQ(tasks, std::vector<int>(tasks.size(), run));
    }
  });
}

TEST(Threads, ALimitHoldsFromTheNextCallOnAndAThreadsOwnComesFirst) {
  const auto highest_thread = [] {
    std::vector<int> threads(20);
    parallel_for(std::ssize(threads), [&](int64_t task, int thread) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      threads[task] = thread;
    });
    return std::ranges::max(threads);
  };
  for (const int limit : {thread_count(), 1, 2}) {
    set_process_thread_limit(limit);
    const ThreadLimit none(0);
    EXPECT_LT(highest_thread(), limit);
    const ThreadLimit own(1);
    EXPECT_EQ(highest_thread(), 0);
  }
  set_process_thread_limit(thread_count());
}

TEST(Threads, TakeTheCallersFloatingPointMode) {
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::vector<int> seen(20);
    parallel_for(std::ssize(seen), [&](int64_t task, int /*thread*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      seen[task] = std::fegetround();
    });
    EXPECT_EQ(seen, std::vector<int>(seen.size(), mode));
  }
}

TEST(Threads, CutEachOthersGraphsAndShareAPendingValue) {
  using ops::operator+;
  constexpr int64_t kSize = 1000;
  open_recorder_on_cpu();
  const Tensor shared = filled(kSize, 1) + filled(kSize, 2);
  on_each_thread([&](int thread) {
    Tensor total = filled(kSize, thread);
    for (int step = 1; step <= 40; ++step) {
      total = total + shared;
      if (step % 7 == thread) Recorder::instance().cut();
      if (step % 4 != 0) continue;
      ASSERT_EQ(read(total), std::vector<int32_t>(kSize, thread + 3 * step));
    }
  });
}

TEST(Threads, AMutexThatIsUnlockedOutsideTheCoreWakesItsWaiter) {
  Mutex mutex;
  bool has_locked = false;
  mutex.lock();
  std::thread waiter([&] {
    const std::scoped_lock lock(mutex);
    has_locked = true;
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // By then it sleeps.
  EXPECT_FALSE(has_locked);
  mutex.unlock();
  waiter.join();
  EXPECT_TRUE(has_locked);
}

}  // namespace
}  // namespace tenun::test
