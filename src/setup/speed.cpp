#include "setup/speed.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "backend/kernel/kernel_backend.h"
#include "graph/parse.h"
#include "platform/text.h"

namespace tenun {
namespace {

/// A run this long hides the cost of launching and waiting.
constexpr double kLongEnough = 0.02;
constexpr int kRuns = 4;

/// The best time of a graph whose two inputs are F32 squares of this side.
double seconds_for(Backend& backend, std::string_view operation, int64_t side) {
  const Graph graph = parse_graph(
      text("%a = input f32[{0},{0}]\n%b = input f32[{0},{0}]\n%y = {1}\nreturn %y", side, text(operation, side)));
  const std::vector<float> ones(side * side, 1);
  std::array<Stored, 2> inputs;
  for (Stored& input : inputs) {
    input = fresh(backend.memory().allocate(graph[0].type.bytes()), row_major(2));
    backend.memory().upload(input.view(), std::as_bytes(std::span(ones)));
  }
  const std::unique_ptr<Executable> executable = backend.compile(graph);
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < kRuns; ++run) {
    backend.wait();
    const auto start = std::chrono::steady_clock::now();
    executable->run(inputs, {});
    backend.wait();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

/// Points of the operation in a second, at the first side from `side` on that takes long enough.
double rate_of(Backend& backend, std::string_view operation, int dimensions, int64_t side) {
  constexpr int64_t kLargestSide = 4096;
  for (;; side *= 2) {
    const double seconds = seconds_for(backend, operation, side);
    const bool has_room = std::cmp_less_equal(4 * side * side * size_of(DType::F32), backend.memory().capacity() / 4);
    if (seconds >= kLongEnough || side == kLargestSide || !has_room) return std::pow(side, dimensions) / seconds;
  }
}

}  // namespace

Speed measure_speed(std::unique_ptr<Device> device) {
  // The trials differ only in size, but a peak is that of exact kernels, and no program's sizes have varied.
  const KernelOptions options{.optimizations = Optimizations::without("symbolic_plans"), .tuning_budget = {}};
  return measure_speed(*make_kernel_backend(std::move(device), options));
}

Speed measure_speed(Backend& backend) {
  return {2 * rate_of(backend, "contract f32[{0},{0}] %a %b sum over [{0}] (i0,i2) (i2,i1)", 3, 256),
          3 * size_of(DType::F32) * rate_of(backend, "add f32[{0},{0}] %a %b", 2, 2048)};
}

}  // namespace tenun
