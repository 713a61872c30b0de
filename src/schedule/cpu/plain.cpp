#include "schedule/cpu/plain.h"

#include "schedule/accesses.h"
#include "schedule/reduction.h"

namespace tenun::cpu {
namespace {

/// Leaves the results of the inner reductions in the site, or those of the others.
void reduce(LoopWriter& writer, const Nest& nest, bool inner, Site& site) {
  std::vector<Span> spans;
  for (const int axis : nest.axes_with(inner ? Role::Inner : Role::Reduced))
    spans.push_back({axis, 0, nest.axes[axis].extent});
  for (const Reduction& reduction : nest.reductions) {
    if (reduction.is_inner != inner) continue;
    const kernel::Value total = start_total(writer, nest, reduction, 1);
    writer.sweep(spans, {site}, [&](std::vector<Site>& points) {
      if (!inner) reduce(writer, nest, true, points[0]);
      writer.builder().write(total, accumulate(writer, reduction, writer.builder().read(total), points[0]));
    });
    site.values[result_of(nest, reduction)] = writer.builder().read(total);
  }
}

}  // namespace

Schedule choose_plain_schedule(const Nest& nest, const Target& /*target*/) {
  Schedule schedule{extents_of(nest, row_major(nest.rank())), Shape(nest.rank(), 1)};
  for (const int axis : kept_axes(nest)) {
    if (nest.axes[axis].role != Role::Serial) schedule.tile[axis] = 1;
  }
  return schedule;
}

kernel::Kernel write_plain(const Nest& nest, const Schedule& schedule, const Target& target) {
  LoopWriter writer(nest, target);
  const std::vector<int> kept = kept_axes(nest);
  const Shape sizes = tile_sizes(schedule, kept);
  writer.sweep(writer.tile(kept, sizes, writer.builder().task()), {writer.origin()}, [&](std::vector<Site>& sites) {
    reduce(writer, nest, false, sites[0]);
    writer.finish_point(sites[0]);
  });
  return writer.builder().finish(tile_count(extents_of(nest, kept), sizes));
}

}  // namespace tenun::cpu
