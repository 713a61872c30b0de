#include <algorithm>
#include <bit>
#include <numeric>

#include "schedule/cost/cost_model.h"
#include "schedule/gpu/stream.h"
#include "schedule/nest/accesses.h"

namespace tenun::gpu {
namespace {

/// A reduction of up to this many points, such as a window, is written out in full.
constexpr int64_t kWindowPoints = 27;
constexpr int64_t kMaxParts = 256;
/// The vectors of running totals that a thread holds.
constexpr int64_t kMaxTotals = 9;

int64_t run_of(const Target& target) { return CostModel(target).gpu.coalesced_elements; }

int64_t floor_power(int64_t number) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(number, 1)));
}

/// Whether threads had better read side by side along the last reduced axis than along the last kept one.
bool reads_along_reduced(const Nest& nest, const Target& target) {
  const std::vector<int> kept = kept_axes(nest);
  if (nest.reductions.empty() || kept.empty()) return !nest.reductions.empty();
  const auto cost = [&](int axis) { return vector_cost(nest, nest.all_factors(), axis, 2 * run_of(target)); };
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  return nest.points(reduced) > kWindowPoints && cost(reduced.back()) < cost(kept.back());
}

/// The loads behind these terms, but for those of tables and filters that are small beside the others.
std::vector<TermId> large_loads(const Nest& nest, const Target& target, const std::vector<TermId>& terms) {
  const auto reach = [&](TermId id) {
    return nest.terms[id].index.range().second - nest.terms[id].index.range().first;
  };
  std::vector<TermId> loads = nest.needed_by(terms);
  std::erase_if(loads, [&](TermId id) { return nest.terms[id].kind != Term::Kind::Load; });
  const int64_t largest = loads.empty() ? Size(0) : reach(std::ranges::max(loads, {}, reach));
  std::erase_if(loads, [&](TermId id) { return reach(id) < largest / run_of(target); });
  return loads;
}

int choose_lanes(const Nest& nest, const Target& target, int axis) {
  std::vector<TermId> terms = nest.all_factors();
  const bool kept = nest.axes[axis].role != Role::Reduced;
  if (kept) std::ranges::copy(stored_terms(nest), std::back_inserter(terms));
  const bool wide = std::ranges::count(nest.terms, DType::F64, &Term::dtype) > 0;
  int lanes = aligned_lanes(nest, nest.reductions.empty() ? terms : large_loads(nest, target, terms), axis,
                            target.lanes(wide ? DType::F64 : DType::F32));
  const auto aligned = [&](const Store& store) { return is_aligned(store.index, axis, lanes); };
  while (kept && lanes > 1 && !std::ranges::all_of(nest.stores, aligned)) lanes /= 2;
  return lanes;
}

Schedule scatter_schedule(const Nest& nest, const Target& target, Schedule schedule) {
  const int serial = nest.axes_with(Role::Serial)[0];
  const std::vector<Index::Atom> places = scattered_by(nest);
  const int64_t wanted = target.threads / nest.points(nest.axes_with(Role::Parallel));
  if (!places.empty()) {
    schedule.team =
        floor_power(std::min<int64_t>({wanted, places[0].bound, nest.axes[serial].extent / run_of(target), kMaxParts}));
  }
  return schedule;
}

/// Lets threads walk a transposition in patches, so that both sides move in runs.
void choose_patch(const Nest& nest, const Target& target, Schedule& schedule) {
  const int across = transposed_axis(nest, schedule.vector_axis);
  if (across < 0) return;
  for (const int axis : {across, schedule.vector_axis})
    schedule.tile[axis] = common_divisor(nest.axes[axis].extent, run_of(target));
}

/// Gives a thread the points that load the same elements: all those of a short axis that a load does not depend on,
/// then neighbours under a sliding window. Returns their number.
int64_t share_loads(const Nest& nest, const Target& target, Schedule& schedule) {
  std::vector<const Term*> loads = loads_of(nest, large_loads(nest, target, nest.all_factors()));
  std::erase_if(loads, [&](const Term* load) { return !load->index.depends_on(schedule.vector_axis); });
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const auto slides = [&](const Term* load, int axis) {
    return nest.points(reduced) <= kWindowPoints && std::ranges::any_of(reduced, [&](int tap) {
             const int64_t step = std::abs(load->index.coefficient(tap));
             const int64_t stride = std::abs(load->index.coefficient(axis));
             return step != 0 && stride != 0 && stride % step == 0 && stride / step < nest.axes[tap].extent;
           });
  };
  std::vector<int> axes = kept_axes(nest);
  std::erase(axes, schedule.vector_axis);
  std::ranges::reverse(axes);
  const int64_t room = kMaxTotals / std::ssize(nest.reductions);
  int64_t points = 1;
  for (const int axis : axes) {
    const bool shared = std::ranges::any_of(loads, [&](const Term* load) { return !load->index.depends_on(axis); });
    if (shared && points * nest.axes[axis].extent <= room) points *= schedule.unroll[axis] = nest.axes[axis].extent;
  }
  for (const int axis : axes) {
    if (schedule.unroll[axis] > 1 || std::ranges::none_of(loads, [&](const Term* load) { return slides(load, axis); }))
      continue;
    points *= schedule.unroll[axis] =
        common_divisor(nest.axes[axis].extent, floor_power(std::min<int64_t>(room / points, 4)));
  }
  return points;
}

/// Adds the schedules that differ from this one in the threads that share a reduction.
void add_teams(const Nest& nest, const Target& target, Schedule schedule, int64_t own_points,
               std::vector<Schedule>& schedules) {
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const bool along_reduced = schedule.vector_axis == reduced.back();
  const int64_t work = own_points * work_of(nest, nest.all_factors());
  const int64_t points = nest.points(kept_axes(nest)) / own_points / (along_reduced ? 1 : schedule.lanes);
  const int64_t steps = nest.points(reduced) / (along_reduced ? schedule.lanes : 1);
  const int64_t least = along_reduced ? std::min({4 * run_of(target), schedule.threads, floor_power(steps)}) : 1;
  const int64_t most = std::min(floor_power(steps / 2),
                                schedule.threads / (along_reduced ? 1 : floor_power(std::min(points, run_of(target)))));
  for (const int64_t threads : {target.threads / 2, target.threads * 2, target.threads / 16}) {
    schedule.team = std::max(std::min(floor_power(threads / points), most), least);
    // Several loads in flight hide each other's latency.
    const int64_t iterations =
        schedule.team == 1 && !along_reduced ? nest.axes[reduced.back()].extent : Size(ceil_div(steps, schedule.team));
    schedule.unroll[reduced.back()] = common_divisor(iterations, work <= 24 ? 8 : 1);
    if (std::ranges::count(schedules, schedule) == 0) schedules.push_back(schedule);
  }
}

}  // namespace

std::vector<Schedule> stream_schedules(const Nest& nest, const Target& target) {
  Schedule schedule{Shape(nest.rank(), 1), Shape(nest.rank(), 1)};
  schedule.threads = floor_power(target.group_threads);
  if (nest.rank() == 0) return {schedule};
  if (!nest.axes_with(Role::Serial).empty()) return {scatter_schedule(nest, target, schedule)};
  const std::vector<int> kept = kept_axes(nest);
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const bool along_reduced = reads_along_reduced(nest, target);
  schedule.vector_axis = along_reduced ? reduced.back() : kept.back();
  schedule.lanes = choose_lanes(nest, target, schedule.vector_axis);
  if (reduced.empty()) {
    if (schedule.lanes == 1) choose_patch(nest, target, schedule);
    return {schedule};
  }

  const bool is_window = !along_reduced && nest.points(reduced) <= kWindowPoints &&
                         nest.points(reduced) * work_of(nest, nest.all_factors()) <= 400;
  for (const int axis : reduced) schedule.unroll[axis] = is_window ? nest.axes[axis].extent : Size(1);
  Schedule sharing = schedule;
  const int64_t own_points = share_loads(nest, target, sharing);
  std::vector<std::pair<Schedule, int64_t>> bases = {{schedule, 1}};
  // Sharing comes first unless it leaves too few threads.
  const int64_t threads =
      nest.points(kept) * (is_window ? Size(1) : nest.points(reduced) / run_of(target)) / schedule.lanes / own_points;
  if (own_points > 1)
    bases.insert(threads >= CostModel(target).gpu.busy_threads ? bases.begin() : bases.end(), {sharing, own_points});
  std::vector<Schedule> schedules;
  for (const auto& [base, points] : bases)
    is_window ? schedules.push_back(base) : add_teams(nest, target, base, points, schedules);
  return schedules;
}

}  // namespace tenun::gpu
