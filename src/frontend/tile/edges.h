#pragma once

#include "frontend/tile/space.h"
#include "record/tensor.h"

namespace tenun::tile {

/// For each point of the result's indices, the sum of the products of `a` and `b`, without the terms for which either
/// is out of bounds. The space has no constraints.
Tensor sum_products_within(const Space& space, const Tensor& a, const Tensor& b);

}  // namespace tenun::tile
