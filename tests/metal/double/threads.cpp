// Each thread of a threadgroup is a fiber. A fiber that reaches a barrier or an operation of its SIMD-group leaves a
// request and yields. Once all have, the scheduler answers the requests and resumes them.

#include "threads.h"

#include <ucontext.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <csetjmp>
#include <ranges>
#include <utility>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "runtime.h"

namespace tenun::metal {
namespace {

constexpr size_t kStackBytes = size_t{1} << 20;
constexpr size_t kMatrixThreads = 32;

struct Request {
  enum Kind { kEnd, kBarrier, kShuffle, kLocate, kMultiply };

  Kind kind = kEnd;
  int line = 0;
  std::pair<uint64_t, uint64_t> uniform = {};  ///< What all threads must agree on.

  bool operator==(const Request&) const = default;
};

struct Fiber {
  std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  std::jmp_buf registers = {};
  bool has_started = false;
  metal_double::Position position = {};
  Request request;
  unsigned bits = 0;  ///< Of a shuffle, before and after it.
  const float* left = nullptr;
  const float* right = nullptr;
  float* sums = nullptr;
};

/// The global lock guards it.
struct Scheduler {
  std::vector<Fiber*> fibers;
  std::jmp_buf registers = {};
  Fiber* current = nullptr;
  const CompiledFunction* function = nullptr;
  void* const* buffers = nullptr;
  const char* broken_rule = nullptr;
};
Scheduler& scheduler = *new Scheduler;

// swapcontext makes a system call, so it only starts a fiber. The frames that are left have nothing to destroy.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
Fiber& yield(const Request& request) {
  scheduler.current->request = request;
  if (_setjmp(scheduler.current->registers) == 0) _longjmp(scheduler.registers, 1);
  return *scheduler.current;
}

constexpr metal_double::Host kHost = {
    .fail =
        [](const char* rule) {
          scheduler.broken_rule = rule;
          _longjmp(scheduler.registers, 1);
        },
    .barrier = [](int line) { yield({Request::kBarrier, line}); },
    .shuffle_xor =
        [](int line, unsigned bits, unsigned mask) {
          scheduler.current->bits = bits;
          return yield({Request::kShuffle, line, {mask, 0}}).bits;
        },
    .locate_matrix =
        [](int line, uint64_t address, uint64_t stride) {
          return 2 * yield({Request::kLocate, line, {address, stride}}).position.thread_index_in_simdgroup;
        },
    .multiply =
        [](int line, const float* left, const float* right, float* sums) {
          scheduler.current->left = left;
          scheduler.current->right = right;
          scheduler.current->sums = sums;
          yield({Request::kMultiply, line});
        },
};

void run_threads() {
  for (;;) {
    scheduler.function->entry(&kHost, scheduler.buffers, &scheduler.current->position);
    yield({Request::kEnd});
  }
}

/// Returns when the fiber yields or fails.
__attribute__((noinline)) void switch_to(Fiber& fiber) {
  scheduler.current = &fiber;
  if (_setjmp(scheduler.registers) != 0) return;
  if (std::exchange(fiber.has_started, true)) _longjmp(fiber.registers, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  makecontext(&context, run_threads, 0);
  setcontext(&context);
}
// NOLINTEND(modernize-avoid-setjmp-longjmp)

void resume(Fiber& fiber) {
  switch_to(fiber);
  if (const char* rule = std::exchange(scheduler.broken_rule, nullptr)) throw Violation(rule);
}

bool agree(std::span<Fiber* const> fibers) {
  return std::ranges::all_of(fibers, [&](const Fiber* each) { return each->request == fibers[0]->request; });
}

void shuffle(std::span<Fiber* const> lanes, uint64_t mask) {
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    require((lane ^ mask) < lanes.size(), "a shuffle reads a thread outside its SIMD-group");
    if (lane < (lane ^ mask)) std::swap(lanes[lane]->bits, lanes[lane ^ mask]->bits);
  }
}

/// The thread `n` holds the elements 2n and 2n + 1 of each matrix, in row-major order.
void multiply(std::span<Fiber* const> lanes) {
  for (size_t element = 0; element < 64; ++element) {
    float& sum = lanes[element / 2]->sums[element % 2];
    for (size_t step = 0; step < 8; ++step) {
      const size_t left = element / 8 * 8 + step;
      const size_t right = step * 8 + element % 8;
      sum = std::fma(lanes[left / 2]->left[left % 2], lanes[right / 2]->right[right % 2], sum);
    }
  }
}

/// Until a barrier or the end.
void run_simdgroup(std::span<Fiber* const> lanes) {
  for (;;) {
    for (Fiber* lane : std::views::reverse(lanes)) resume(*lane);
    require(agree(lanes), "the threads of a SIMD-group diverge at an operation that they share");
    const Request& request = lanes[0]->request;
    if (request.kind == Request::kEnd || request.kind == Request::kBarrier) return;
    if (request.kind == Request::kShuffle) {
      shuffle(lanes, request.uniform.first);
      continue;
    }
    require(lanes.size() == kMatrixThreads, "a matrix needs a full SIMD-group of 32 threads");
    if (request.kind == Request::kMultiply) multiply(lanes);
  }
}

/// Metal promises no order of a threadgroup's threads in its SIMD-groups, so here they are in reverse.
metal_double::Position position_of(const Grid& grid, uint64_t group, uint64_t place) {
  const uint64_t thread = grid.threads - 1 - place;
  return {static_cast<unsigned>(group), static_cast<unsigned>(group * grid.threads + thread),
          static_cast<unsigned>(thread), static_cast<unsigned>(place / grid.simd_width),
          static_cast<unsigned>(place % grid.simd_width)};
}

void run_threadgroup(const Grid& grid, uint64_t group) {
  std::ranges::fill(scheduler.function->shared, std::byte{0xff});
  if (!scheduler.function->synchronises) {
    for (uint64_t place = 0; place < grid.threads; ++place) {
      scheduler.fibers[0]->position = position_of(grid, group, place);
      resume(*scheduler.fibers[0]);
    }
    return;
  }
  const std::span<Fiber* const> threads(scheduler.fibers.data(), grid.threads);
  for (uint64_t place = 0; place < grid.threads; ++place) threads[place]->position = position_of(grid, group, place);
  do {
    for (uint64_t end = grid.threads; end > 0;) {
      const uint64_t first = (end - 1) / grid.simd_width * grid.simd_width;
      run_simdgroup(threads.subspan(first, end - first));
      end = first;
    }
    require(agree(threads), "the threads of a threadgroup diverge at a barrier");
  } while (threads[0]->request.kind != Request::kEnd);
}

class FlushToZero {
 public:
  FlushToZero() {
    std::fegetenv(&saved_);
#ifdef __SSE__
    constexpr unsigned kOperandsAndResults = 0x8040;
    _mm_setcsr(_mm_getcsr() | kOperandsAndResults);
#endif
  }
  ~FlushToZero() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_ = {};
};

}  // namespace

void run_grid(const CompiledFunction& function, std::span<void* const> buffers, const Grid& grid) {
  while (scheduler.fibers.size() < grid.threads) scheduler.fibers.push_back(new Fiber);
  scheduler.function = &function;
  scheduler.buffers = buffers.data();
  const FlushToZero flushing;
  try {
    for (uint64_t group = grid.threadgroups; group-- > 0;) run_threadgroup(grid, group);
  } catch (const Violation& violation) {
    for (Fiber* fiber : scheduler.fibers) fiber->has_started = false;
    throw Violation("runs " + function.name + ", in which " + violation.what());
  }
}

}  // namespace tenun::metal
