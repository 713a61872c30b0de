#include "schedule/gpu/scan.h"

#include <algorithm>
#include <bit>

#include "schedule/gpu/flat.h"
#include "schedule/nest/reduction.h"

namespace tenun::gpu {

using kernel::Value;

std::vector<Schedule> scan_schedules(const Nest& nest, const Target& target) {
  Schedule alone{Shape(nest.rank(), 1), Shape(nest.rank(), 1)};
  alone.threads = static_cast<int64_t>(std::bit_floor<uint64_t>(target.group_threads));
  if (nest.axes.back().role != Role::Serial) return {alone};
  Schedule together = alone;
  together.team = std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(nest.axes.back().extent)), alone.threads);
  return {together, alone};
}

kernel::Kernel write_scan(const Nest& nest, const Schedule& schedule, const Target& target) {
  LoopWriter writer(nest, target);
  kernel::Builder& builder = writer.builder();
  const FlatAxes parallel(nest, nest.axes_with(Role::Parallel));
  const FlatAxes serial(nest, nest.axes_with(Role::Serial));
  const Reduction& scan = nest.reductions[0];
  const Op op = combiner(scan.aggregate);
  const int64_t team = schedule.team;
  const int64_t at_once = schedule.threads / team;
  const int64_t tasks = ceil_div(parallel.points, at_once);
  const Position thread = digits(writer, writer.bind(builder.thread(), schedule.threads), {at_once, team});
  const Index point = writer.bind(builder.task(), tasks) * at_once + thread[0];
  Site row = writer.origin();
  parallel.place(writer, point, 1, row);

  const Value carried = start_total(writer, nest, scan, 1);
  const int array = team > 1 ? builder.add_array({kernel::Space::Shared, carried.dtype(), schedule.threads}) : -1;
  const auto value_in = [&](Value member, Value own) {
    if (team == 1) return own;
    const Value first = writer.value_of(thread[0] * team);
    builder.store(array, first + writer.value_of(thread[1]), own);
    builder.barrier();
    const Value found = builder.load(array, first + member, 1);
    builder.barrier();
    return found;
  };
  const int64_t chunks = ceil_div(serial.points, team);
  builder.loop(builder.index(chunks), [&](Value chunk) {
    const Index step = writer.bind(chunk, chunks) * team + thread[1];
    Site site = row;
    serial.place(writer, step, 1, site);
    // Steps past the end come after all that count, so their values do no harm.
    Value total = writer.evaluate(scan.factors[0], site);
    for (int64_t reach = 1; reach < team; reach *= 2) {
      const Value before = writer.value_of(thread[1] - reach);
      const Value earlier = value_in(builder.compute(Op::Max, {before, builder.index(0)}), total);
      total = builder.select(before >= builder.index(0), builder.compute(op, {earlier, total}), total);
    }
    total = builder.compute(op, {builder.read(carried), total});
    builder.write(carried, value_in(builder.index(team - 1), total));
    builder.when(parallel.contains(writer, point, 1) & serial.contains(writer, step, 1), [&] {
      site.values[result_of(nest, scan)] = total;
      writer.finish_point(site);
    });
  });
  return builder.finish(tasks, schedule.threads);
}

}  // namespace tenun::gpu
