#pragma once

#include "record/tensor.h"

/// Distances between the rows of matrices, in the norm of a given order, which is not negative.
namespace tenun::ops {

/// [..., rows, depth] and [..., columns, depth] to [..., rows, columns]. The batches broadcast.
Tensor distances(const Tensor& a, const Tensor& b, double order);
/// For the broadcast `a`. Rows at a distance of zero give each other no gradient.
Tensor distances_backward(const Tensor& gradient, const Tensor& a, const Tensor& b, double order, const Tensor& result);

/// The distances of one matrix from itself that lie above the diagonal, as a vector.
Tensor pair_distances(const Tensor& x, double order);
Tensor pair_distances_backward(const Tensor& gradient, const Tensor& x, double order, const Tensor& result);

}  // namespace tenun::ops
