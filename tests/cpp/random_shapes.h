#pragma once

#include <vector>

#include "dice.h"
#include "graph/node.h"

namespace tenun::test {

/// A shape of rank 0 to 5 with up to `limit` elements. Some are empty, and many have sizes of 1 or odd ones.
Shape random_shape(Dice& dice, int64_t limit);

/// A part of a row-major value.
struct Part {
  Shape shape;
  Placement placement;
};

/// A permutation, reshape, slice or flip of `whole`, or several of them: no two elements are at one place.
Part random_part(Dice& dice, const Shape& whole);
/// The same, or a broadcast, overlapping windows or arbitrary strides, with up to `limit` elements.
Part random_view(Dice& dice, const Shape& whole, int64_t limit);

/// A contraction with the shapes of its result and its operands.
struct Form {
  Shape result;
  Contraction contraction;
  std::vector<Shape> operands;
};

/// Aggregates some of the dimensions of `source`.
Form random_reduction(Dice& dice, const Shape& source);
/// Reads `source`, and perhaps a second operand, through any index maps at all.
Form random_maps(Dice& dice, const Shape& source, int64_t limit);
/// A matrix product, a convolution or one of its gradients, a pooling or a long reduction, with up to `limit` terms.
Form random_layer(Dice& dice, int64_t limit);

}  // namespace tenun::test
