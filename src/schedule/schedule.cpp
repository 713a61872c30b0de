#include "schedule/schedule.h"

#include "platform/error.h"
#include "schedule/cpu/attention.h"
#include "schedule/cpu/matmul.h"
#include "schedule/cpu/narrow.h"
#include "schedule/cpu/routines.h"
#include "schedule/cpu/row_scatter.h"
#include "schedule/cpu/scan.h"
#include "schedule/cpu/serial.h"
#include "schedule/cpu/sort.h"
#include "schedule/cpu/stream.h"
#include "schedule/gpu/attention.h"
#include "schedule/gpu/matmul.h"
#include "schedule/gpu/scan.h"
#include "schedule/gpu/stream.h"
#include "schedule/nest/attention.h"

namespace tenun {
namespace {

enum class Algorithm : uint8_t { Stream, NarrowMatmul, Matmul, Scan, RowScatter, Attention, Sort, Routine };

Algorithm algorithm_for(const Nest& nest, const Target& target) {
  if (nest.ordering) return Algorithm::Sort;
  if (nest.routine) return Algorithm::Routine;
  if (is_attention(nest)) return Algorithm::Attention;
  if (nest.is_scan()) return Algorithm::Scan;
  if (!target.is_gpu() && cpu::is_row_scatter(nest)) return Algorithm::RowScatter;
  if (nest.axes_with(Role::Column).empty()) return Algorithm::Stream;
  if (nest.axes_with(Role::Row).empty()) {
    // One row reads each element of the matrix once, so it does not pay for a copy.
    return !target.is_gpu() && cpu::MatmulForm(nest, target).is_packed ? Algorithm::Matmul : Algorithm::Stream;
  }
  return !target.is_gpu() && cpu::is_narrow_matmul(nest, target) ? Algorithm::NarrowMatmul : Algorithm::Matmul;
}

/// A stream's axes are all alike to it.
Nest without_columns(Nest nest) {
  for (const int axis : nest.axes_with(Role::Column)) nest.axes[axis].role = Role::Parallel;
  return nest;
}

/// The schedule for a middling size, without what counts on that size.
Schedule cpu_stream_schedule(const Nest& nest, const Target& target) {
  Nest middling = without_columns(nest);
  for (Axis& axis : middling.axes) {
    if (axis.varies()) axis.extent = kMiddlingExtent;
  }
  const auto choose = cpu::runs_along_memory(nest) ? cpu::choose_serial_schedule : cpu::choose_stream_schedule;
  Schedule schedule = choose(middling, target);
  for (int axis = 0; axis < nest.rank(); ++axis) {
    if (!nest.axes[axis].varies()) continue;
    schedule.unroll[axis] = 1;
    if (middling.axes[axis].role != Role::Parallel) schedule.tile[axis] = nest.axes[axis].extent;
  }
  if (nest.has_runtime_sizes && nest.reductions.empty()) schedule.unroll.assign(nest.rank(), 1);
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
  switch (algorithm_for(nest, target)) {
    case Algorithm::Attention:
      if (!target.is_gpu()) return {cpu::choose_attention_schedule(nest, target)};
      return gpu::attention_schedules(nest, target);
    case Algorithm::RowScatter:
    case Algorithm::Routine:
    case Algorithm::Sort: return {Schedule()};
    case Algorithm::Scan:
      if (!target.is_gpu()) return {cpu_stream_schedule(nest, target)};
      return gpu::scan_schedules(nest, target);
    case Algorithm::NarrowMatmul: return {cpu::choose_narrow_schedule(nest, target)};
    case Algorithm::Stream:
      if (!target.is_gpu()) return {cpu_stream_schedule(nest, target)};
      return gpu::stream_schedules(without_columns(nest), target);
    case Algorithm::Matmul: break;
  }
  if (!target.is_gpu()) return cpu::matmul_schedules({nest, target}, target);
  std::vector<Schedule> schedules = gpu::matmul_schedules(nest, target);
  if (schedules.empty()) throw DeviceError("no schedule of a matmul fits a device with {}", target);
  return schedules;
}

kernel::Kernel apply_schedule(const Nest& nest, const Schedule& schedule, const Target& target) {
  switch (algorithm_for(nest, target)) {
    case Algorithm::Attention:
      return (target.is_gpu() ? gpu::write_attention : cpu::write_attention)(nest, schedule, target);
    case Algorithm::RowScatter: return cpu::write_row_scatter(nest, target);
    case Algorithm::Sort: return cpu::write_sort(nest, target);
    case Algorithm::Routine: return cpu::write_routine(nest, target);
    case Algorithm::Scan: return (target.is_gpu() ? gpu::write_scan : cpu::write_scan)(nest, schedule, target);
    case Algorithm::NarrowMatmul: return cpu::write_stream(nest, schedule, target);
    case Algorithm::Stream:
      return (target.is_gpu() ? gpu::write_stream : cpu::write_stream)(without_columns(nest), schedule, target);
    case Algorithm::Matmul: break;
  }
  if (target.is_gpu()) return gpu::write_matmul(nest, schedule, target);
  return cpu::write_matmul({nest, target}, schedule, target);
}

}  // namespace tenun
