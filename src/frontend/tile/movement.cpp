#include "frontend/tile/movement.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/pointwise.h"

namespace tenun::tile {
namespace {

/// A block of positions that holds all that an access reaches, and how the box lies in it.
struct Frame {
  Sizes start;
  Shape shape;
  Placement placement;
};

Frame frame_of(const Access& access, const Shape& extents, bool holds_tensor) {
  Frame frame;
  for (const Bound& bound : access) {
    const auto [least, greatest] = range_of(bound.index.numerator, extents);
    frame.start.push_back(holds_tensor ? std::min<int64_t>(least, 0) : least);
    frame.shape.push_back(std::max(greatest + 1, holds_tensor ? bound.size : least) - frame.start.back());
  }
  element_count(frame.shape);
  const Strides dense = row_major_strides(frame.shape);
  auto& [strides, offset] = frame.placement;
  strides.resize(extents.size());
  for (size_t dim = 0; dim < access.size(); ++dim) {
    const Affine& position = access[dim].index.numerator;
    offset += (position.offset - frame.start[dim]) * dense[dim];
    for (size_t index = 0; index < extents.size(); ++index) {
      if (extents[index] > 1) strides[index] += position.coefficients[index] * dense[dim];
    }
  }
  return frame;
}

}  // namespace

Tensor read(const Tensor& x, const Access& access, const Shape& extents) {
  auto [start, shape, placement] = frame_of(access, extents, true);
  std::ranges::transform(start, start.begin(), std::negate());
  const Tensor padded = padded_if_needed(x, std::move(shape), std::move(start));
  return prim::view(padded, extents, std::move(placement.strides), placement.offset);
}

Tensor write(const Tensor& box, const Access& access) {
  auto [start, shape, placement] = frame_of(access, box.shape(), false);
  const bool fills_frame =
      box.elements() == element_count(shape) && placement.strides == row_major_strides(box.shape());
  const Tensor framed =
      fills_frame ? ops::reshape(box, shape)
                  : prim::update(ops::zeros(box.dtype(), shape), box, std::move(placement.strides), placement.offset);
  return padded_if_needed(framed, shape_of(access), std::move(start));
}

Tensor write_into(const Tensor& base, const Tensor& box, const Access& access) {
  Placement placement = frame_of(access, box.shape(), true).placement;
  return prim::update(base, box, std::move(placement.strides), placement.offset);
}

Tensor all_hold(const std::vector<Bound>& bounds, const Shape& extents) {
  Tensor all;
  for (const Bound& bound : bounds) {
    // What lies past the box's reach does not count, however large the size.
    const Bound reached{bound.index, std::min(bound.size, range_of(bound.index.numerator, extents).second + 1)};
    const Tensor holds = read(prim::constant({DType::Bool, 1}, {reached.size}), {reached}, extents);
    all = all ? ops::multiply(all, holds) : holds;
  }
  return all;
}

Tensor padded_if_needed(const Tensor& x, Shape shape, Sizes before) {
  if (shape == x.shape() && before == Sizes(shape.size())) return x;
  return prim::pad(x, std::move(shape), std::move(before), {x.dtype(), 0});
}

}  // namespace tenun::tile
