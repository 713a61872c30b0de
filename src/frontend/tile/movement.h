#pragma once

#include "frontend/tile/space.h"
#include "record/tensor.h"

/// Between a tensor and a box of indices, by an access that has no divisors.
namespace tenun::tile {

/// The element of `x` for each point of the box, or zero where that is out of bounds.
Tensor read(const Tensor& x, const Access& access, const Shape& extents);

/// Puts each element of `box` at its position, unless that is out of bounds, among zeros. No two have the same one.
Tensor write(const Tensor& box, const Access& access);

/// The same into `base`, for an access that is in bounds.
Tensor write_into(const Tensor& base, const Tensor& box, const Access& access);

/// For each point of the box, whether all the bounds hold. No value if there are none.
Tensor all_hold(const std::vector<Bound>& bounds, const Shape& extents);

/// Pads with zeros. A pad that adds nothing is left out, so that a statement records the nodes of the built-in
/// operator.
Tensor padded_if_needed(const Tensor& x, Shape shape, Sizes before);

}  // namespace tenun::tile
