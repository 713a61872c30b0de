#include <algorithm>
#include <bit>
#include <numeric>

#include "schedule/accesses.h"
#include "schedule/gpu/stream.h"

namespace tenun::gpu {
namespace {

/// A reduction of up to this many points, such as a window, is written out in full.
constexpr int64_t kWindowPoints = 27;
/// Threads that read this many elements in a row use most of what memory sends them.
constexpr int64_t kRun = 8;
constexpr int64_t kMostParts = 256;

int64_t floor_power(int64_t number) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(number, 1)));
}

/// Whether threads had better read side by side along the last reduced axis than along the last kept one.
bool reads_along_reduced(const Nest& nest) {
  const std::vector<int> kept = kept_axes(nest);
  if (nest.reductions.empty() || kept.empty()) return !nest.reductions.empty();
  const auto cost = [&](int axis) { return vector_cost(nest, nest.all_factors(), axis, 2 * kRun); };
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  return nest.points(reduced) > kWindowPoints && cost(reduced.back()) < cost(kept.back());
}

int choose_lanes(const Nest& nest, const Target& target, int axis) {
  std::vector<TermId> terms = nest.all_factors();
  const bool kept = nest.axes[axis].role != Role::Reduced;
  if (kept) std::ranges::copy(stored_terms(nest), std::back_inserter(terms));
  const bool wide = std::ranges::count(nest.terms, DType::F64, &Term::dtype) > 0;
  int lanes = aligned_lanes(nest, terms, axis, target.lanes(wide ? DType::F64 : DType::F32));
  const auto aligned = [&](const Store& store) { return is_aligned(store.index, axis, lanes); };
  while (kept && lanes > 1 && !std::ranges::all_of(nest.stores, aligned)) lanes /= 2;
  return lanes;
}

Schedule scatter_schedule(const Nest& nest, const Target& target, Schedule schedule) {
  const int serial = nest.axes_with(Role::Serial)[0];
  const std::vector<Index::Atom> places = scattered_by(nest);
  const int64_t wanted = target.threads / nest.points(nest.axes_with(Role::Parallel));
  if (!places.empty()) {
    schedule.team = floor_power(std::min({wanted, places[0].bound, nest.axes[serial].extent / kRun, kMostParts}));
  }
  return schedule;
}

/// Lets threads walk a transposition in patches, so that both sides move in runs.
void choose_patch(const Nest& nest, Schedule& schedule) {
  const int across = transposed_axis(nest, schedule.vector_axis);
  if (across < 0) return;
  for (const int axis : {across, schedule.vector_axis}) schedule.tile[axis] = std::gcd(nest.axes[axis].extent, kRun);
}

}  // namespace

std::vector<Schedule> stream_schedules(const Nest& nest, const Target& target) {
  Schedule schedule{Shape(nest.rank(), 1), Shape(nest.rank(), 1)};
  schedule.threads = floor_power(target.group_threads);
  if (nest.rank() == 0) return {schedule};
  if (!nest.axes_with(Role::Serial).empty()) return {scatter_schedule(nest, target, schedule)};
  const std::vector<int> kept = kept_axes(nest);
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const bool along_reduced = reads_along_reduced(nest);
  schedule.vector_axis = along_reduced ? reduced.back() : kept.back();
  schedule.lanes = choose_lanes(nest, target, schedule.vector_axis);
  if (reduced.empty()) {
    if (schedule.lanes == 1) choose_patch(nest, schedule);
    return {schedule};
  }

  const int64_t work = work_of(nest, nest.all_factors());
  if (!along_reduced && nest.points(reduced) <= kWindowPoints && nest.points(reduced) * work <= 400) {
    for (const int axis : reduced) schedule.unroll[axis] = nest.axes[axis].extent;
    return {schedule};
  }
  const int64_t points = nest.points(kept) / (along_reduced ? 1 : schedule.lanes);
  const int64_t steps = nest.points(reduced) / (along_reduced ? schedule.lanes : 1);
  const int64_t least = along_reduced ? std::min({4 * kRun, schedule.threads, floor_power(steps)}) : 1;
  const int64_t most =
      std::min(floor_power(steps / 2), schedule.threads / (along_reduced ? 1 : floor_power(std::min(points, kRun))));
  std::vector<Schedule> schedules;
  for (const int64_t threads : {target.threads / 2, target.threads * 2, target.threads / 16}) {
    schedule.team = std::max(std::min(floor_power(threads / points), most), least);
    // Several loads in flight hide each other's latency.
    const int64_t iterations =
        schedule.team == 1 && !along_reduced ? nest.axes[reduced.back()].extent : ceil_div(steps, schedule.team);
    schedule.unroll[reduced.back()] = std::gcd<int64_t>(iterations, work <= 24 ? 4 : 1);
    if (std::ranges::count(schedules, schedule) == 0) schedules.push_back(schedule);
  }
  return schedules;
}

}  // namespace tenun::gpu
