#include "schedule/cpu/serial.h"

#include <algorithm>

#include "schedule/cpu/stream.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/loops.h"

namespace tenun::cpu {

bool runs_along_memory(const Nest& nest) { return nest.rank() > 0 && nest.axes.back().role == Role::Serial; }

Schedule choose_serial_schedule(const Nest& nest, const Target& target) {
  Schedule schedule{extents_of(nest, row_major(nest.rank())), Shape(nest.rank(), 1)};
  const std::vector<int> rows = nest.axes_with(Role::Parallel);
  const int64_t work = work_of(nest, stored_terms(nest)) + work_of(nest, nest.all_factors()) + 2;
  const int64_t rows_a_task = points_a_task(nest.points(rows), nest.axes.back().extent * work, target);
  const Shape sizes = fit_tile(extents_of(nest, rows), Shape(rows.size(), 1), rows_a_task);
  for (size_t place = 0; place < rows.size(); ++place) schedule.tile[rows[place]] = sizes[place];
  constexpr int64_t kScatterUnroll = 4;
  if (!nest.is_scan()) schedule.unroll.back() = std::min<int64_t>(kScatterUnroll, nest.axes.back().extent);
  return schedule;
}

}  // namespace tenun::cpu
