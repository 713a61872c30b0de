#include "schedule/schedule.h"

#include "platform/error.h"
#include "schedule/cpu/matmul.h"
#include "schedule/cpu/narrow.h"
#include "schedule/cpu/stream.h"
#include "schedule/gpu/matmul.h"
#include "schedule/gpu/nested_reduction.h"
#include "schedule/gpu/scan.h"
#include "schedule/gpu/stream.h"
#include "schedule/nest/nested_reduction.h"

namespace tenun {
namespace {

bool is_matmul(const Nest& nest) { return !nest.axes_with(Role::Column).empty() && !has_nested_reduction(nest); }

Schedule cpu_schedule(const Nest& nest, const Target& target) {
  if (!is_matmul(nest)) return cpu::choose_stream_schedule(nest, target);
  if (cpu::is_narrow_matmul(nest, target)) return cpu::choose_narrow_schedule(nest, target);
  return cpu::choose_matmul_schedule(nest, target);
}

/// The schedule for a middling size, without what counts on that size.
Schedule resizable_cpu_schedule(const Nest& nest, const Target& target) {
  constexpr int64_t kMiddling = 128;
  Nest middling = nest;
  for (Axis& axis : middling.axes)
    axis.extent = axis.varies() ? Size(kMiddling / (axis.role == Role::Row ? 2 : 1)) : axis.extent;
  Schedule schedule = cpu_schedule(middling, target);
  for (int axis = 0; axis < nest.rank(); ++axis) {
    const Role role = nest.axes[axis].role;
    if (!nest.axes[axis].varies()) continue;
    if (!is_matmul(nest)) {
      schedule.unroll[axis] = 1;
      if (role != Role::Parallel) schedule.tile[axis] = nest.axes[axis].extent;
      continue;
    }
    // A block of a matmul has no gaps: only its outermost axis of more than one position may end early.
    for (int outer = 0; outer < axis; ++outer) {
      if (nest.axes[outer].role == role) schedule.tile[outer] = 1;
    }
  }
  if (!is_matmul(nest) && nest.reductions.empty()) schedule.unroll.assign(nest.rank(), 1);
  return schedule;
}

}  // namespace

std::string to_text(const Schedule& schedule) {
  return text("tile {} unroll {} vector i{} x{} threads {} team {}", schedule.tile, schedule.unroll,
              schedule.vector_axis, schedule.lanes, schedule.threads, schedule.team);
}

Shape tile_sizes(const Schedule& schedule, const std::vector<int>& axes) {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(schedule.tile[axis]);
  return sizes;
}

std::vector<Schedule> candidate_schedules(const Nest& nest, const Target& target) {
  if (!target.is_gpu()) return {nest.is_resizable ? resizable_cpu_schedule(nest, target) : cpu_schedule(nest, target)};
  if (has_nested_reduction(nest)) return gpu::nested_reduction_schedules(nest, target);
  if (nest.is_scan()) return gpu::scan_schedules(nest, target);
  std::vector<Schedule> schedules =
      is_matmul(nest) ? gpu::matmul_schedules(nest, target) : gpu::stream_schedules(nest, target);
  if (schedules.empty()) throw DeviceError("no schedule of a matmul fits a device with {}", target);
  return schedules;
}

kernel::Kernel apply_schedule(const Nest& nest, const Schedule& schedule, const Target& target) {
  if (target.is_gpu() && has_nested_reduction(nest)) return gpu::write_nested_reduction(nest, schedule, target);
  if (target.is_gpu() && nest.is_scan()) return gpu::write_scan(nest, schedule, target);
  if (target.is_gpu()) return (is_matmul(nest) ? gpu::write_matmul : gpu::write_stream)(nest, schedule, target);
  const bool in_blocks = is_matmul(nest) && !cpu::is_narrow_matmul(nest, target);
  return (in_blocks ? cpu::write_matmul : cpu::write_stream)(nest, schedule, target);
}

}  // namespace tenun
