#include "schedule/gpu/flat.h"

#include <algorithm>

#include "schedule/nest/accesses.h"

namespace tenun {

FlatAxes::FlatAxes(const Nest& nest, std::vector<int> which)
    : axes(std::move(which)), extents(extents_of(nest, axes)), points(element_count(extents)) {}

void FlatAxes::place(LoopWriter& writer, const Index& number, int lanes, Site& site) const {
  place_in_block(writer, number, lanes, 0, lanes, site);
}

void FlatAxes::place_in_block(LoopWriter& writer, const Index& block, int64_t width, const Index& number, int lanes,
                              Site& site) const {
  if (axes.empty()) return;
  if (width > lanes && extents.back() % width != 0) return place(writer, block * (width / lanes) + number, lanes, site);
  Shape counts = extents;
  counts.back() /= width;
  const Position parts = digits(writer, clamped(writer, block, points / width), counts);
  for (size_t place = 0; place < axes.size(); ++place) site.position[axes[place]] = parts[place];
  Index& last = site.position[axes.back()];
  last = last * width + clamped(writer, number, width / lanes) * lanes;
  if (lanes == 1) return;
  last = last + writer.use_lanes(lanes);
  site.lanes = lanes;
}

kernel::Value FlatAxes::contains(LoopWriter& writer, const Index& number, int lanes) const {
  return is_below(writer, number, points / lanes);
}

Position digits(LoopWriter& writer, const Index& number, const Shape& counts) {
  Position parts = unflatten(number, counts, row_major(counts.size()));
  for (size_t place = 0; place < parts.size(); ++place) {
    const auto is_quotient = [](const Index::Summand& term) { return term.atom.dividend != nullptr; };
    if (std::ranges::any_of(parts[place].summands(), is_quotient))
      parts[place] = writer.bind(writer.value_of(parts[place]), counts[place]);
  }
  return parts;
}

Index clamped(LoopWriter& writer, const Index& number, int64_t count) {
  if (number.range().second < count) return number;
  kernel::Builder& builder = writer.builder();
  return writer.bind(builder.compute(Op::Min, {writer.value_of(number), builder.index(count - 1)}), count);
}

kernel::Value is_below(LoopWriter& writer, const Index& number, int64_t count) {
  if (number.range().second < count) return writer.builder().constant({DType::Bool, 1});
  return writer.value_of(number) < writer.builder().index(count);
}

}  // namespace tenun
