#pragma once

#include <vector>

#include "runtime/tensor.h"

/// Reductions that take more than one contraction. As for `reduce`, `x` has no half type, `dims` are exactly the
/// dimensions to reduce, and with `keep` they stay in the result with size 1.
namespace tenun::ops {

Tensor mean(const Tensor& x, const std::vector<int>& dims, bool keep);

/// The squared distances from the mean, summed and divided by their number less `correction`.
Tensor variance(const Tensor& x, const std::vector<int>& dims, bool keep, double correction);

/// The `order`th root of the sum of the magnitudes to that power. The order 0 counts the elements that are not zero.
Tensor vector_norm(const Tensor& x, const std::vector<int>& dims, bool keep, double order);

struct Extreme {
  Tensor value;
  Tensor position;  ///< I64, in the row-major order of the reduced dimensions.
};

/// The Max or Min and where it is first found. NaN wins.
Extreme find_extreme(Aggregate aggregate, const Tensor& x, const std::vector<int>& dims, bool keep);

}  // namespace tenun::ops
