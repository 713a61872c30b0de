#include "schedule/cpu/sort/sort_writer.h"

namespace tenun::cpu {

using kernel::Value;

SortWriter::SortWriter(const Nest& nest, const Target& target)
    : LoopWriter(nest, target),
      sort_(nest),
      ordering_(nest.ordering.value_or(Ordering())),
      parallel_(nest.axes_with(Role::Parallel)),
      serial_(nest.axes_with(Role::Serial).at(0)) {}

Site SortWriter::corner(const std::vector<Span>& tile) const {
  Site site = origin();
  for (const Span& span : tile) site.position[span.axis] = span.origin;
  return site;
}

Span SortWriter::whole_row(int lanes, int64_t unroll) const {
  return {serial_, 0, sort_.axes[serial_].extent, lanes, unroll};
}

Site SortWriter::along(const Site& row, Value position) {
  Site site{row.position};
  site.position[serial_] = bind(position, sort_.axes[serial_].extent);
  return site;
}

Value SortWriter::evaluate_at(TermId id, const Site& row, Value position) {
  Site site = along(row, position);
  return evaluate(id, site);
}

void SortWriter::store_at(const Site& row, Value place, Value positions, Value mask) {
  Site start = along(row, builder().index(0));
  const Value offset = value_of(at(result().index, start)) + place;
  builder().store(result().array, offset, builder().cast(positions, sort_.arrays[result().array].dtype), mask);
}

}  // namespace tenun::cpu
