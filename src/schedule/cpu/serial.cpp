#include "schedule/cpu/serial.h"

#include <algorithm>
#include <bit>

#include "schedule/cpu/stream.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/loops.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

/// The steps of a scatter in one iteration, or the rows of a scan that hide each other's latency.
constexpr int64_t kUnroll = 4;

/// A product of floats keeps its order, as a part of it may overflow where the whole does not.
bool scans_in_vectors(const Nest& nest) {
  const Reduction& scan = nest.reductions[0];
  return scan.aggregate != Aggregate::Product || !is_float(accumulator_type(nest, scan));
}

}  // namespace

bool runs_along_memory(const Nest& nest) { return nest.rank() > 0 && nest.axes.back().role == Role::Serial; }

Schedule choose_serial_schedule(const Nest& nest, const Target& target) {
  Schedule schedule{extents_of(nest, row_major(nest.rank())), Shape(nest.rank(), 1)};
  const std::vector<int> rows = nest.axes_with(Role::Parallel);
  const int64_t work = work_of(nest, stored_terms(nest)) + work_of(nest, nest.all_factors()) + 2;
  const int64_t rows_a_task = points_a_task(nest.points(rows), nest.axes.back().extent * work, target);
  const int64_t length = nest.axes.back().extent;
  if (!nest.is_scan()) {
    schedule.unroll.back() = std::min(kUnroll, length);
  } else if (scans_in_vectors(nest)) {
    const int lanes = target.lanes(size_of(accumulator_type(nest, nest.reductions[0])) == 8 ? DType::I64 : DType::I32);
    schedule.vector_axis = nest.rank() - 1;
    schedule.lanes = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(length, lanes)));
  } else if (!rows.empty() && rows_a_task >= kUnroll) {
    schedule.unroll[rows.back()] = std::min<int64_t>(kUnroll, nest.axes[rows.back()].extent);
  }
  Shape grains;
  for (const int axis : rows) grains.push_back(schedule.unroll[axis]);
  const Shape sizes = fit_tile(extents_of(nest, rows), grains, rows_a_task);
  for (size_t place = 0; place < rows.size(); ++place) schedule.tile[rows[place]] = sizes[place];
  return schedule;
}

}  // namespace tenun::cpu
