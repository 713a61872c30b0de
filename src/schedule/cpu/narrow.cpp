#include "schedule/cpu/narrow.h"

#include <algorithm>
#include <bit>

#include "schedule/cost/cost_model.h"
#include "schedule/cpu/stream.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

constexpr int64_t kMaxColumns = 8;
/// The sum is taken in one run, so this bounds its rounding error.
constexpr int64_t kMaxDepth = 256;
/// Two loads and their casts. Anything more would be computed again for each tap.
constexpr int64_t kMaxWork = 6;
constexpr int64_t kMaxRows = 8;
constexpr int64_t kMaxTaps = 7;
/// Two loads and a multiply-add.
constexpr int64_t kStepWork = 3;

/// The rows to take at once. Fewer than hide a multiply-add's latency take no less time, and leftovers go singly.
int64_t rows_at_once(int64_t extent, const Target& target) {
  const int64_t latency = CostModel(target).core.fma_latency;
  const auto turns = [&](int64_t rows) { return extent / rows * std::max(rows, latency) + extent % rows * latency; };
  int64_t best = 1;
  for (int64_t rows = 2; rows <= std::min(extent, kMaxRows); ++rows) best = turns(rows) <= turns(best) ? rows : best;
  return best;
}

}  // namespace

bool is_narrow_matmul(const Nest& nest, const Target& target) {
  const int column = nest.axes_with(Role::Column)[0];
  const Reduction& sum = nest.reductions[0];
  const DType dtype = accumulator_type(nest, sum);
  const int lanes = target.lanes(dtype);
  return !nest.has_runtime_sizes && is_float(dtype) && column > nest.axes_with(Role::Row).back() + 1 &&
         nest.axes[column].extent <= std::min<int64_t>(kMaxColumns, lanes) &&
         nest.points(nest.axes_with(Role::Reduced)) <= kMaxDepth && work_of(nest, sum.factors) <= kMaxWork &&
         std::ranges::none_of(loads_of(nest, sum.factors),
                              [&](const Term* load) { return access_cost(nest, load->index, column, lanes) > 0; });
}

Schedule choose_narrow_schedule(const Nest& nest, const Target& target) {
  const int column = nest.axes_with(Role::Column)[0];
  const int row = nest.axes_with(Role::Row).back();
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const auto lanes = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(nest.axes[column].extent)));
  Schedule schedule{extents_of(nest, row_major(nest.rank())), Shape(nest.rank(), 1), column, lanes};
  schedule.unroll[row] = rows_at_once(nest.axes[row].extent, target);
  // Neighbouring rows share the loads of a window's row, which lies just outside the channels.
  if (const int taps = reduced.back() - 1; reduced.size() > 1 && nest.axes[taps].extent <= kMaxTaps)
    schedule.unroll[taps] = nest.axes[taps].extent;

  const std::vector<int> outer = row_major(column);
  const Shape grains(schedule.unroll.begin(), schedule.unroll.begin() + column);
  const int64_t points = points_a_task(nest.points(outer), kStepWork * nest.points(reduced), target);
  std::ranges::copy(fit_tile(extents_of(nest, outer), grains, points), schedule.tile.begin());
  return schedule;
}

}  // namespace tenun::cpu
