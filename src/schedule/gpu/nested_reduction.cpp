#include "schedule/gpu/nested_reduction.h"

#include <algorithm>
#include <bit>

#include "schedule/gpu/task_block.h"
#include "schedule/nest/nested_reduction.h"
#include "schedule/nest/reduction.h"

namespace tenun::gpu {
namespace {

using kernel::Value;

constexpr int64_t kUnroll = 4;
constexpr size_t kCandidates = 4;

std::vector<const Reduction*> inner_reductions(const Nest& nest) {
  std::vector<const Reduction*> inner;
  for (const Reduction& each : nest.reductions) {
    if (each.is_inner) inner.push_back(&each);
  }
  return inner;
}

/// Shares a block among exactly this many threads, in parts that are as square as can be, and in matrix units if the
/// parts are large enough for them.
Tiling share_out(int64_t height, int64_t width, int64_t depth, int64_t threads, int64_t team,
                 const std::optional<MatmulInstruction>& unit) {
  Tiling tiling{height, width, depth};
  const bool fills_unit = unit && height >= unit->m && width >= unit->n && depth >= unit->k;
  if (fills_unit && team > 1 && height / unit->m * (width / unit->n) * team >= threads && team <= threads)
    tiling = {height, width, depth, unit->m, unit->n, team, *unit};
  while (tiling.threads() > threads) {
    const bool widen =
        tiling.own_width < width && (tiling.own_width <= tiling.own_height || tiling.own_height == height);
    (widen ? tiling.own_width : tiling.own_height) *= 2;
  }
  return tiling;
}

/// A schedule's tilings of the inner matmuls, and of the outer one. A plain outer reduction has a block of one column.
struct NestedTiling {
  NestedTiling(const Nest& nest, const Schedule& schedule, const Target& target) {
    const auto size = [&](Role role) {
      const std::vector<int> axes = nest.axes_with(role);
      return axes.empty() ? Size(1) : schedule.tile[axes.back()];
    };
    const std::vector<const Reduction*> matmuls = inner_reductions(nest);
    std::optional<MatmulInstruction> unit = matrix_unit_for(nest, *matmuls[0], target);
    for (const Reduction* each : matmuls) {
      if (matrix_unit_for(nest, *each, target) != unit) unit.reset();
    }
    inner = share_out(size(Role::Row), size(Role::Reduced), size(Role::Inner), schedule.threads, schedule.team, unit);
    unit = matrix_unit_for(nest, outer_reduction(nest), target);
    outer = share_out(size(Role::Row), size(Role::Column), size(Role::Reduced), schedule.threads, schedule.team, unit);
  }

  Tiling inner;
  Tiling outer;
};

bool fits(const Nest& nest, const Schedule& schedule, const Target& target) {
  const auto [inner, outer] = NestedTiling(nest, schedule, target);
  const DType dtype = accumulator_type(nest, outer_reduction(nest));
  int64_t bytes = block_bytes(outer, outer.height, dtype);
  if (outer.width > 1) {
    if (outer.threads() != schedule.threads || !fits_registers(outer, dtype)) return false;
    bytes += block_bytes(outer, outer.width, dtype) + passage_bytes(outer);
  }
  for (const Reduction* each : inner_reductions(nest)) {
    const DType own = accumulator_type(nest, *each);
    if (!fits_registers(inner, own)) return false;
    bytes += 2 * (block_bytes(inner, inner.height, own) + block_bytes(inner, inner.width, own)) + passage_bytes(inner);
  }
  return schedule.threads <= target.group_threads && inner.threads() == schedule.threads &&
         bytes <= target.shared_bytes;
}

class NestedReductionWriter {
 public:
  NestedReductionWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        tiling_(nest, schedule, target),
        writer_(nest, target),
        builder_(writer_.builder()),
        outer_(outer_reduction(nest)),
        reduced_(nest, nest.axes_with(Role::Reduced)),
        block_(writer_, nest, tiling_.outer.height, tiling_.outer.width),
        factor_(builder_, shared_type(nest, outer_, 0, tiling_.outer), tiling_.outer.height, tiling_.outer.depth,
                tiling_.outer.uses_fragments(), 1) {}

  kernel::Kernel write() {
    outer_.factors.size() == 2 ? write_matmul() : write_reduction();
    return builder_.finish(block_.tasks, tiling_.inner.threads());
  }

 private:
  void each_block(const std::function<void(const Index&)>& body) {
    const int64_t blocks = ceil_div(reduced_.points, tiling_.outer.depth);
    builder_.loop(builder_.index(blocks), [&](Value counter) { body(writer_.bind(counter, blocks)); });
  }

  /// Leaves the first factor in shared memory. A barrier within comes before that is written, and one must follow.
  void compute_factor(const Index& block) {
    const std::vector<const Reduction*> matmuls = inner_reductions(nest_);
    std::vector<DType> dtypes;
    dtypes.reserve(matmuls.size());
    for (const Reduction* each : matmuls) dtypes.push_back(accumulator_type(nest_, *each));
    BlockSums sums(writer_, tiling_.inner, dtypes);
    const FlatAxes inner(nest_, nest_.axes_with(Role::Inner));
    for (size_t which = 0; which < matmuls.size(); ++which) {
      Panel left(writer_, nest_, *matmuls[which], 0, block_.rows, inner, block_.base, tiling_.inner);
      Panel right(writer_, nest_, *matmuls[which], 1, {reduced_, block, tiling_.inner.width}, inner, block_.base,
                  tiling_.inner);
      sums.multiply_all(which, left, right, kUnroll);
    }
    sums.visit(true, [&](const Index& row, const Index& step, const std::vector<Value>& values) {
      for_each_part(reduced_, block * tiling_.inner.width + step, values[0].type.lanes,
                    [&](int lanes, const Index& number, int lane) {
                      Site site = block_.base;
                      writer_.use_lanes(1);
                      block_.rows.axes.place(writer_, block_.rows.first * block_.rows.width + row, 1, site);
                      reduced_.place(writer_, number, lanes, site);
                      for (size_t which = 0; which < matmuls.size(); ++which) {
                        site.values[result_of(nest_, *matmuls[which])] =
                            lanes == 1 ? builder_.extract(values[which], lane) : values[which];
                      }
                      const Value value =
                          builder_.select(reduced_.contains(writer_, number, lanes),
                                          builder_.cast(writer_.evaluate(outer_.factors[0], site), factor_.dtype),
                                          builder_.constant(identity(outer_.aggregate, factor_.dtype), lanes));
                      store_factor(row, step + lane, value);
                    });
    });
  }

  void store_factor(const Index& row, const Index& step, Value value) {
    const auto place = [&](int lane) { return writer_.value_of(factor_.offset(0, row, step + lane)); };
    if (factor_.depth_inner) return builder_.store(factor_.array, place(0), value);
    for (int lane = 0; lane < value.type.lanes; ++lane)
      builder_.store(factor_.array, place(lane), builder_.extract(value, lane));
  }

  void write_matmul() {
    Panel right(writer_, nest_, outer_, 1, block_.columns, reduced_, block_.base, tiling_.outer, 1);
    BlockSums sums(writer_, tiling_.outer, {accumulator_type(nest_, outer_)});
    each_block([&](const Index& block) {
      compute_factor(block);
      right.fetch(block);
      right.deposit(block);
      builder_.barrier();
      sums.multiply(0, factor_, right.shared(), block, kUnroll);
    });
    block_.finish(writer_, nest_, outer_, sums);
  }

  /// The threads of a row each take some of a block's steps, and the first of them combines their totals at the end.
  void write_reduction() {
    const int64_t threads = tiling_.inner.threads();
    const int64_t height = tiling_.outer.height;
    const int64_t parts = threads / height;
    const Position thread = digits(writer_, writer_.bind(builder_.thread(), threads), {parts, height});
    const Op op = combiner(outer_.aggregate);
    const auto place = [&](const Index& step) { return writer_.value_of(factor_.offset(0, thread[1], step)); };
    const auto combined = [&](Value total, const Index& first, int64_t stride, int64_t count) {
      for (int64_t each = 0; each < count; ++each) {
        total = builder_.compute(op, {total, builder_.load(factor_.array, place(first + each * stride), 1)});
      }
      return total;
    };
    const Value total = start_total(writer_, nest_, outer_, 1);
    each_block([&](const Index& block) {
      compute_factor(block);
      builder_.barrier();
      builder_.write(total, combined(builder_.read(total), thread[0], parts, tiling_.outer.depth / parts));
    });
    builder_.store(factor_.array, place(thread[0]), builder_.read(total));
    builder_.barrier();
    const Index row = block_.rows.first * height + thread[1];
    builder_.when(is_below(writer_, thread[0], 1) & block_.rows.axes.contains(writer_, row, 1), [&] {
      Site site = block_.base;
      writer_.use_lanes(1);
      block_.rows.axes.place(writer_, row, 1, site);
      site.values[result_of(nest_, outer_)] = combined(builder_.read(total), 1, 1, parts - 1);
      writer_.finish_point(site);
    });
  }

  const Nest& nest_;
  NestedTiling tiling_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  const Reduction& outer_;
  FlatAxes reduced_;
  TaskBlock block_;
  SharedBlocks factor_;
};

}  // namespace

std::vector<Schedule> nested_reduction_schedules(const Nest& nest, const Target& target) {
  struct BlockSizes {
    int64_t rows, steps, depth, threads;
  };
  // Each has as many threads as rows or more, and no more for a row than it has steps.
  constexpr std::array<BlockSizes, 8> kSizes = {{{64, 64, 16, 128},
                                                 {64, 64, 8, 256},
                                                 {64, 32, 16, 128},
                                                 {64, 32, 8, 128},
                                                 {32, 32, 16, 64},
                                                 {32, 32, 8, 128},
                                                 {32, 16, 4, 64},
                                                 {16, 16, 4, 64}}};
  const std::vector<int> column = nest.axes_with(Role::Column);
  // Each further block of columns would compute the inner matmuls again.
  const auto all_columns = static_cast<int64_t>(std::bit_ceil<uint64_t>(nest.points(column)));
  std::vector<Schedule> schedules;
  for (const int64_t max_columns : {128, 64, 16}) {
    for (const auto [rows, steps, depth, threads] : kSizes) {
      Schedule schedule{Shape(nest.rank(), 1), Shape(nest.rank(), 1), -1, 1, threads, target.subgroup_threads};
      schedule.tile[nest.axes_with(Role::Row).back()] = rows;
      schedule.tile[nest.axes_with(Role::Reduced).back()] = steps;
      schedule.tile[nest.axes_with(Role::Inner).back()] = depth;
      if (!column.empty()) schedule.tile[column[0]] = std::clamp<int64_t>(all_columns, 16, max_columns);
      if (fits(nest, schedule, target)) schedules.push_back(schedule);
    }
    if (!schedules.empty()) break;
  }
  std::ranges::stable_sort(schedules, std::greater(), [&](const Schedule& schedule) {
    const auto [inner, outer] = NestedTiling(nest, schedule, target);
    return static_cast<int>(inner.uses_fragments()) + static_cast<int>(outer.uses_fragments());
  });
  schedules.resize(std::min(schedules.size(), kCandidates));
  return schedules;
}

kernel::Kernel write_nested_reduction(const Nest& nest, const Schedule& schedule, const Target& target) {
  return NestedReductionWriter(nest, schedule, target).write();
}

}  // namespace tenun::gpu
