#include <algorithm>
#include <cmath>

#include "schedule/cost/cost_model.h"
#include "schedule/cpu/matmul.h"
#include "schedule/cpu/stream.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/loops.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun::cpu {
namespace {

constexpr std::array<int64_t, 14> kRowLimits = {6, 12, 24, 36, 48, 64, 72, 96, 128, 144, 192, 256, 384, 576};
constexpr int64_t kMaxColumns = 1024;
/// A block's sums start from zero, so this also bounds the rounding error of a long sum.
constexpr int64_t kMaxDepth = 256;

struct Volume {
  double batch, rows, columns, depth;
};

/// The cycles for each step of depth that a tile of this many rows takes.
double tile_cycles(const CostModel::Core& core, int64_t rows, int vectors) {
  if (rows == 0) return 0;
  return std::max(static_cast<double>(rows * vectors) / core.fmas_per_cycle, static_cast<double>(core.fma_latency));
}

/// How tiles of one size share out the results of a matmul.
struct Division {
  Division(const Shape& extents, const Shape& sizes, const Target& target) : tasks(tile_count(extents, sizes)) {
    int64_t whole_tiles = 1;
    double work = 1;  // In whole tiles.
    for (size_t place = 0; place < extents.size(); ++place) {
      const int64_t extent = extents[place];
      const int64_t size = std::min<int64_t>(sizes[place], extent);
      whole_tiles *= extent / size;
      work *= static_cast<double>(extent) / static_cast<double>(size);
    }
    // The short tiles at the edges are no relief to the threads that get whole ones.
    const auto count = static_cast<double>(tasks);
    const auto even_rounds = static_cast<double>(ceil_div(tasks, target.threads));
    const auto whole_rounds = static_cast<double>(ceil_div(whole_tiles, target.threads));
    const double busiest = std::max(even_rounds, whole_rounds * count / work);
    idles = static_cast<double>(target.threads) - count / busiest > CostModel(target).tasks.max_idle_threads;
    rounds = idles ? busiest : even_rounds;
  }

  int64_t tasks;
  double rounds;  ///< The time of the busiest thread, in tasks of the mean size.
  bool idles;
};

Schedule cheapest_schedule(const MatmulForm& form, const Target& target, const CostModel& costs) {
  const CostModel::Core& core = costs.core;
  const Nest& nest = form.nest;
  const std::vector<int> rows = nest.axes_with(Role::Row);
  const std::vector<int>& reduced = form.step_axes;
  const int column = nest.axes_with(Role::Column)[0];
  const int64_t columns = nest.axes[column].typical_extent();
  const DType dtype = form.accumulator;
  const RegisterTile& registers = form.registers;
  const bool packed = form.is_packed;

  Schedule best{Shape(nest.rank(), 1), Shape(nest.rank(), 1), column, registers.lanes};
  best.unroll[column] = registers.vectors;
  best.unroll[reduced.back()] = std::max(8 / registers.vectors, 2);
  // Either factor may be copied in vectors along its last axis, so that axis is cut into whole vectors.
  const auto fit = [&](const std::vector<int>& axes, int64_t points, bool in_vectors = true) {
    Shape extents = typical_extents(nest, axes);
    for (size_t place = 0; place < axes.size(); ++place) {
      // An extent may be twice its estimate.
      if (nest.axes[axes[place]].varies()) extents[place] *= 2;
    }
    Shape grains(axes.size(), 1);
    if (in_vectors && extents.back() > points) grains.back() = registers.lanes;
    Shape sizes = fit_tile(extents, grains, points);
    // A block has no gaps: only its outermost axis of more than one position may end early.
    for (size_t place = 0; place < axes.size(); ++place) {
      if (nest.axes[axes[place]].varies()) std::fill_n(sizes.begin(), place, 1);
    }
    return sizes;
  };
  const auto adopt = [&](const std::vector<int>& axes, const Shape& sizes) {
    for (size_t place = 0; place < axes.size(); ++place) best.tile[axes[place]] = sizes[place];
  };
  // A panel's block should stay in the first-level cache.
  int64_t max_depth = std::min(kMaxDepth, costs.caches.level1_bytes / (registers.columns() * size_of(dtype)));
  if (form.expansion.depth > 0) max_depth = std::min(max_depth, form.expansion.depth);
  const Shape depths = fit(reduced, max_depth);
  adopt(reduced, depths);
  const int64_t panels = ceil_div(columns, registers.columns());
  const auto take_all_rows = [&] {
    const Shape sizes = fit(rows, kRowLimits.back());
    const int64_t height = element_count(sizes);
    adopt(rows, sizes);
    best.unroll[rows.back()] = ceil_div(height, ceil_div(height, registers.rows));
  };
  if (form.expansion.depth > 0) {
    take_all_rows();
    adopt(form.expansion.axes, extents_of(nest, form.expansion.axes));
    best.tile[column] = registers.columns();
    return best;
  }
  if (form.is_streaming) {
    // A thread should read the panels from end to end. So a task takes all rows, and several panels only if each is
    // one block.
    take_all_rows();
    const int64_t steps = nest.points(reduced);
    const int64_t work = registers.columns() * steps;
    best.tile[column] = registers.columns() *
                        (steps <= element_count(depths) ? std::min(points_a_task(panels, work, target), panels) : 1);
    return best;
  }

  const auto points = [&](const std::vector<int>& axes) {
    return static_cast<double>(element_count(typical_extents(nest, axes)));
  };
  const Volume whole{points(nest.axes_with(Role::Parallel)), points(rows),
                     static_cast<double>(panels * registers.columns()), points(reduced)};
  const auto depth = static_cast<double>(element_count(depths));
  const double left_cycles =
      (form.is_direct ? core.fetch_cycles : core.copy_cycles) + (form.skips_zeros ? core.find_zeros_cycles : 0);
  const double lanes = registers.lanes;
  double least = HUGE_VAL;
  const Shape row_extents = typical_extents(nest, rows);
  const auto divide = [&](const Shape& sizes, int64_t width) {
    Shape extents = row_extents;
    Shape tile = sizes;
    extents.push_back(panels * registers.columns());
    tile.push_back(width);
    extents.push_back(static_cast<int64_t>(whole.batch));
    tile.push_back(1);
    return Division(extents, tile, target);
  };
  const int64_t min_tile_rows = form.skips_zeros ? registers.rows : ceil_div(2 * registers.rows, 3);
  // Keeps these tiles if they are the fastest so far, and says how they divide.
  const auto consider = [&](const Shape& sizes, int64_t width) {
    const int64_t height = element_count(sizes);
    const auto row_blocks = static_cast<double>(tile_count(row_extents, sizes));
    const auto column_blocks = static_cast<double>(ceil_div(columns, width));
    const double bytes =
        (static_cast<double>(height * width) + depth * static_cast<double>(height + (packed ? 0 : width))) *
        static_cast<double>(size_of(dtype));
    const double spill = std::max(bytes - static_cast<double>(costs.caches.resident_bytes), 0.0) /
                         static_cast<double>(costs.caches.level2_bytes);
    const Division division = divide(sizes, width);
    const auto tasks = static_cast<double>(division.tasks);
    for (int tile_rows = registers.rows; tile_rows >= min_tile_rows; --tile_rows) {
      const int64_t tiles = height / tile_rows;
      // The first tile of a panel skips nothing.
      const double skipped =
          form.skips_zeros ? core.skipped_steps * (1 - 1 / std::max(1.0, static_cast<double>(tiles))) : 0;
      const double multiply =
          (1 - skipped) *
          (static_cast<double>(tiles) * (tile_cycles(core, tile_rows, registers.vectors) + core.loop_cycles) +
           tile_cycles(core, height % tile_rows, registers.vectors)) /
          static_cast<double>(height * registers.columns());
      const double cycles = whole.batch * whole.depth *
                                (whole.rows * whole.columns *
                                     (multiply * (1 + core.spill_slowdown * spill) + core.sums_cycles / lanes / depth) +
                                 whole.rows * column_blocks * left_cycles / lanes +
                                 whole.columns * row_blocks * (packed ? core.fetch_cycles : core.copy_cycles) / lanes) +
                            tasks * costs.tasks.start_cycles;
      // The last round of tasks may leave threads idle, and so does any unevenness between them.
      const double rounds = division.rounds + (tasks > 1 ? costs.tasks.unevenness : 0);
      const double time = cycles / tasks * rounds + (tasks > 1 ? costs.tasks.wake_cycles : 0);
      if (time >= least) continue;
      least = time;
      adopt(rows, sizes);
      best.tile[column] = width;
      best.unroll[rows.back()] = tile_rows;
    }
    return division;
  };
  // A first factor that is read along its depth can be cut at any row.
  const bool cuts_anywhere = form.lies_in_groups(0) && !nest.has_runtime_sizes;
  for (const int64_t limit : kRowLimits) {
    const Shape sizes = fit(rows, limit);
    for (int64_t most = 1; most * registers.columns() <= kMaxColumns; most *= 2) {
      const int64_t width = ceil_div(panels, ceil_div(panels, most)) * registers.columns();
      const Division division = consider(sizes, width);
      if (!division.idles || !cuts_anywhere) continue;
      // Equal blocks of rows, as many as fill the last round.
      const int64_t blocks = tile_count(row_extents, sizes) * round_up(division.tasks, target.threads) / division.tasks;
      const int64_t height = ceil_div(static_cast<int64_t>(whole.rows), blocks);
      consider(fit(rows, std::max<int64_t>(height, registers.rows), /*in_vectors=*/false), width);
    }
  }
  return best;
}

}  // namespace

std::vector<Schedule> matmul_schedules(const MatmulForm& form, const Target& target) {
  const CostModel usual(target);
  std::vector<Schedule> schedules = {cheapest_schedule(form, target, usual)};
  // A trial has no masks to go by, and a kernel for sizes that vary must suit them all.
  if (!store_conditions(form.nest).empty() || form.nest.has_runtime_sizes) return schedules;
  const auto offer = [&](Schedule schedule) {
    if (std::ranges::count(schedules, schedule) == 0) schedules.push_back(std::move(schedule));
  };
  // The others are the cheapest where the figures that differ most between processors are off by a factor.
  constexpr double kFactor = 4;
  CostModel slow_memory = usual;
  slow_memory.core.copy_cycles *= kFactor;
  slow_memory.core.fetch_cycles *= kFactor;
  offer(cheapest_schedule(form, target, slow_memory));
  CostModel uneven_cores = usual;
  uneven_cores.tasks.unevenness *= kFactor;
  uneven_cores.core.spill_slowdown *= kFactor;
  offer(cheapest_schedule(form, target, uneven_cores));
  if (form.skips_zeros && form.registers.columns() == form.panel_width) {
    // A core that issues many instructions at once keeps up with a lower tile, which skips more.
    Schedule lower = schedules[0];
    Size& rows = lower.unroll[form.nest.axes_with(Role::Row).back()];
    rows = ceil_div(2 * rows, 3);
    offer(std::move(lower));
  }
  return schedules;
}

}  // namespace tenun::cpu
