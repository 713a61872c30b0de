#include "schedule/gpu/matmul.h"

#include <algorithm>
#include <map>

#include "schedule/cost/cost_model.h"
#include "schedule/gpu/task_block.h"
#include "schedule/nest/reduction.h"

namespace tenun::gpu {
namespace {

constexpr size_t kCandidates = 6;
/// A thread's multiply-adds of one block are written out in full.
constexpr int64_t kMaxUnrolled = 1024;
constexpr std::array<int64_t, 5> kSides = {8, 16, 32, 64, 128};

/// With room for so many blocks of each factor.
int64_t shared_bytes(const Tiling& tiling, DType dtype, int64_t stages) {
  return stages * (block_bytes(tiling, tiling.height, dtype) + block_bytes(tiling, tiling.width, dtype)) +
         passage_bytes(tiling);
}

std::array<Fetch, 2> fetches_of(const Nest& nest, const Tiling& tiling, const Target& target) {
  const FlatAxes reduced(nest, nest.axes_with(Role::Reduced));
  const auto fetch = [&](size_t factor, Role side, int64_t width) {
    return Fetch(nest, nest.reductions[0], factor, nest.axes_with(side).back(), width, reduced, tiling, target);
  };
  return {fetch(0, Role::Row, tiling.height), fetch(1, Role::Column, tiling.width)};
}

/// Copies that take no registers can be a further block ahead.
int64_t stages_of(const Nest& nest, const Tiling& tiling, const Target& target) {
  const bool are_async = std::ranges::all_of(fetches_of(nest, tiling, target), &Fetch::is_async);
  return are_async && shared_bytes(tiling, accumulator_type(nest, nest.reductions[0]), 3) <= target.shared_bytes ? 3
                                                                                                                 : 2;
}

class Tiler {
 public:
  Tiler(const Nest& nest, const Target& target)
      : nest_(nest),
        target_(target),
        costs_(CostModel(target).gpu),
        rows_(nest.points(nest.axes_with(Role::Row))),
        columns_(nest.points(nest.axes_with(Role::Column))),
        depth_(nest.points(nest.axes_with(Role::Reduced))),
        dtype_(accumulator_type(nest, nest.reductions[0])),
        unit_(matrix_unit_for(nest, nest.reductions[0], target)) {}

  std::vector<Schedule> schedules() const {
    std::vector<Schedule> result;
    if (unit_) result = best({8, 16, 32, 64}, {unit_->k, 2 * unit_->k}, target_.subgroup_threads);
    if (!result.empty() && !is_plain_f32(*unit_)) return result;
    // Such a unit gains little enough that the tuner should try both ways.
    result.resize(std::min(result.size(), kCandidates / 2));
    std::ranges::copy(best({1, 2, 4, 8}, {4, 8, 16, 32}, 1), std::back_inserter(result));
    result.resize(std::min(result.size(), kCandidates));
    return result;
  }

 private:
  /// The default, and then the cheapest tiling for each other size of block, cheapest first.
  std::vector<Schedule> best(const Shape& own_sides, const Shape& depths, int64_t team) const {
    const std::multimap<double, Tiling> tilings = by_cost(own_sides, depths, team);
    std::vector<Tiling> chosen;
    if (team == 1 && !tilings.empty()) chosen.push_back(cheapest_dense(tilings));
    for (const auto& [cost, tiling] : tilings) {
      const auto has_same_block = [&](const Tiling& other) {
        return other.height == tiling.height && other.width == tiling.width;
      };
      if (chosen.size() < kCandidates && std::ranges::none_of(chosen, has_same_block)) chosen.push_back(tiling);
    }
    std::vector<Schedule> result;
    std::ranges::transform(chosen, std::back_inserter(result), std::bind_front(&Tiler::schedule_of, this));
    return result;
  }

  /// All that fit.
  std::multimap<double, Tiling> by_cost(const Shape& own_sides, const Shape& depths, int64_t team) const {
    std::multimap<double, Tiling> tilings;
    for (const int64_t height : kSides) {
      for (const int64_t width : kSides) {
        for (const int64_t own_height : own_sides) {
          for (const int64_t own_width : own_sides) {
            for (const int64_t depth : depths) {
              const Tiling tiling{
                  height, width, depth, own_height, own_width, team, unit_.value_or(MatmulInstruction())};
              if (fits(tiling)) tilings.emplace(cost(tiling), tiling);
            }
          }
        }
      }
    }
    return tilings;
  }

  /// Costs are too rough to tell tilings apart that lie near each other. Among those, this takes the cheapest that is
  /// dense, or else the densest. Multiplying padding is no way to be dense.
  Tiling cheapest_dense(const std::multimap<double, Tiling>& tilings) const {
    constexpr double kNearCost = 2;
    constexpr double kNearArea = 1.15;
    const auto area = [&](const Tiling& tiling) {
      return static_cast<double>(round_up(rows_, tiling.height)) *
             static_cast<double>(round_up(columns_, tiling.width));
    };
    const auto& [least_cost, cheapest] = *tilings.begin();
    std::pair densest(0.0, cheapest);
    for (const auto& [cost, tiling] : tilings) {
      if (cost > kNearCost * least_cost || densest.first >= costs_.dense_share) break;
      if (area(tiling) > kNearArea * area(cheapest)) continue;
      if (const double share = multiply_add_share(tiling); share > densest.first) densest = {share, tiling};
    }
    return densest.second;
  }

  /// Of the instructions of the inner loop.
  double multiply_add_share(const Tiling& tiling) const {
    const int lanes = target_.lanes(dtype_);
    const int64_t multiply_adds = tiling.own_height * tiling.own_width * tiling.depth;
    const int64_t reads = (ceil_div(tiling.own_height, lanes) + ceil_div(tiling.own_width, lanes)) * tiling.depth;
    const auto [left, right] = fetches_of(nest_, tiling, target_);
    const int64_t others = reads * costs_.shared_access + left.instructions + right.instructions;
    return static_cast<double>(multiply_adds) / static_cast<double>(multiply_adds + others);
  }

  bool fits(const Tiling& tiling) const {
    if (tiling.own_height > tiling.height || tiling.own_width > tiling.width) return false;
    if (tiling.uses_fragments() && (tiling.own_height < tiling.unit.m || tiling.own_width < tiling.unit.n))
      return false;
    const int64_t multiply_adds = tiling.own_height * tiling.own_width * tiling.depth;
    return (tiling.uses_fragments() || multiply_adds <= kMaxUnrolled) && tiling.threads() <= target_.group_threads &&
           shared_bytes(tiling, dtype_, 2) <= target_.shared_bytes && fits_registers(tiling, dtype_, target_);
  }

  double cost(const Tiling& tiling) const {
    const auto real = [](int64_t number) { return static_cast<double>(number); };
    const auto [height, width, depth, own_height, own_width, team, unit] = tiling;
    const double multiply = team > 1
                                ? costs_.fragment_product * real(own_height * own_width) / (unit.m * unit.n * unit.k)
                                : real(own_height * own_width);
    const double step = multiply + costs_.shared_element * real(own_height + own_width) / real(team) +
                        costs_.fetched_element * real(height + width) / real(tiling.threads());
    const double thread = real(ceil_div(depth_, depth)) * (real(depth) * step + costs_.block) +
                          costs_.fetched_element * real(own_height * own_width) / real(team);
    const double threads = real(nest_.points(nest_.axes_with(Role::Parallel))) * real(ceil_div(rows_, height)) *
                           real(ceil_div(columns_, width)) *
                           real(std::max<int64_t>(tiling.threads(), costs_.wave_threads));
    return thread * (threads + real(costs_.busy_threads));
  }

  Schedule schedule_of(const Tiling& tiling) const {
    const int row = nest_.axes_with(Role::Row).back();
    const int column = nest_.axes_with(Role::Column)[0];
    const int reduced = nest_.axes_with(Role::Reduced).back();
    Schedule schedule{Shape(nest_.rank(), 1), Shape(nest_.rank(), 1), column, 1, tiling.threads(), tiling.team};
    schedule.tile[row] = tiling.height;
    schedule.tile[column] = tiling.width;
    schedule.tile[reduced] = tiling.depth;
    schedule.unroll[row] = tiling.own_height;
    schedule.unroll[column] = tiling.own_width;
    schedule.unroll[reduced] = tiling.depth;
    return schedule;
  }

  const Nest& nest_;
  const Target& target_;
  CostModel::Gpu costs_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  DType dtype_;
  std::optional<MatmulInstruction> unit_;
};

}  // namespace

std::vector<Schedule> matmul_schedules(const Nest& nest, const Target& target) {
  return Tiler(nest, target).schedules();
}

kernel::Kernel write_matmul(const Nest& nest, const Schedule& schedule, const Target& target) {
  const FlatAxes reduced(nest, nest.axes_with(Role::Reduced));
  const int row = nest.axes_with(Role::Row).back();
  const int column = schedule.vector_axis;
  const Reduction& matmul = nest.reductions[0];
  const Tiling tiling{schedule.tile[row],
                      schedule.tile[column],
                      schedule.tile[reduced.axes.back()],
                      schedule.unroll[row],
                      schedule.unroll[column],
                      schedule.team,
                      matrix_unit_for(nest, matmul, target).value_or(MatmulInstruction())};
  LoopWriter writer(nest, target);
  const TaskBlock block(writer, nest, tiling.height, tiling.width);
  const int64_t stages = stages_of(nest, tiling, target);
  Panel left(writer, nest, matmul, 0, block.rows, reduced, block.base, tiling, stages);
  Panel right(writer, nest, matmul, 1, block.columns, reduced, block.base, tiling, stages);
  BlockSums sums(writer, tiling, {accumulator_type(nest, matmul)});
  sums.multiply_all(0, left, right, schedule.unroll[reduced.axes.back()]);
  block.finish(writer, nest, matmul, sums);
  return writer.builder().finish(block.tasks, tiling.threads());
}

}  // namespace tenun::gpu
