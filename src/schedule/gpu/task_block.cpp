#include "schedule/gpu/task_block.h"

#include <numeric>

#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::gpu {
namespace {

/// An epilogue of more work than this is written once, in a loop, rather than for each row of a thread's sums.
constexpr int64_t kMaxUnrolledWork = 12;
/// Tasks go down this many blocks before they go across, so that those which run at once find each other's factors in
/// the cache.
constexpr int64_t kBand = 8;

}  // namespace

TaskBlock::TaskBlock(LoopWriter& writer, const Nest& nest, int64_t height, int64_t width)
    : TaskBlock(writer, nest, {nest.axes_with(Role::Parallel), nest.axes_with(Role::Row), nest.axes_with(Role::Column)},
                height, width) {}

TaskBlock::TaskBlock(LoopWriter& writer, const Nest& nest, const Axes& axes, int64_t height, int64_t width)
    : rows{{nest, axes.rows}, 0, height}, columns{{nest, axes.columns}, 0, width}, base(writer.origin()) {
  const FlatAxes batch(nest, axes.batch);
  const int64_t row_blocks = ceil_div(rows.axes.points, height);
  const int64_t column_blocks = ceil_div(columns.axes.points, width);
  const int64_t band = column_blocks > kBand ? std::gcd(row_blocks, kBand) : 1;
  const Shape grid = {batch.points, row_blocks / band, column_blocks, band};
  tasks = element_count(grid);
  const Position task = digits(writer, writer.bind(writer.builder().task(), tasks), grid);
  batch.place(writer, task[0], 1, base);
  rows.first = task[1] * band + task[3];
  columns.first = task[2];
}

void TaskBlock::finish(LoopWriter& writer, const Nest& nest, const Reduction& reduction, BlockSums& sums) const {
  const bool is_long = work_of(nest, stored_terms(nest)) > kMaxUnrolledWork;
  visit(writer, sums, is_long, [&](Site& site, const Index& /*row*/, kernel::Value value) {
    site.values[result_of(nest, reduction)] = value;
    writer.finish_point(site);
  });
}

void TaskBlock::visit(LoopWriter& writer, BlockSums& sums, bool long_visit, const Visit& each) const {
  sums.visit(long_visit, [&](const Index& own_row, const Index& own_column, const std::vector<kernel::Value>& values) {
    const Index row = rows.first * rows.width + own_row;
    const auto visit_part = [&](int lanes, const Index& column, int lane) {
      writer.builder().when(rows.axes.contains(writer, row, 1) & columns.axes.contains(writer, column, lanes), [&] {
        Site site = base;
        writer.use_lanes(1);
        rows.axes.place(writer, row, 1, site);
        columns.axes.place(writer, column, lanes, site);
        each(site, own_row, lanes == 1 ? writer.builder().extract(values[0], lane) : values[0]);
      });
    };
    for_each_part(columns.axes, columns.first * columns.width + own_column, values[0].type.lanes, visit_part);
  });
}

void for_each_part(const FlatAxes& axes, const Index& point, int lanes,
                   const std::function<void(int, const Index&, int)>& each) {
  const int part = axes.extents.back() % lanes == 0 ? lanes : 1;
  for (int lane = 0; lane < lanes; lane += part) each(part, (point + lane) / part, lane);
}

}  // namespace tenun::gpu
