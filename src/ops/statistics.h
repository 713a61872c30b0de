#pragma once

#include <vector>

#include "record/tensor.h"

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

/// The Max or Min of the elements along `dim` up to each, and where it is last found. NaN wins.
Extreme running_extreme(Aggregate aggregate, const Tensor& x, int dim);
/// The logarithm of the running sum of the exponentials along `dim`.
Tensor running_log_sum_exp(Tensor x, int dim);

/// How many of the floats `x` fall into each of `bins` equal parts of a closed range. Equal ends stand for the range of
/// the elements, and that reaches one further each way if they are all equal.
Tensor histogram(const Tensor& x, int64_t bins, double from, double to);

/// For float `points` [count, axes] and a vector of ascending `edges` for each axis: how many lie in each cell of that
/// grid, or the sum of their `weights`. A bin includes its first edge, and the last bin both.
Tensor grid_histogram(const Tensor& points, const std::vector<Tensor>& edges, const Tensor& weights);
/// Such a histogram, scaled so that its integral is 1.
Tensor histogram_density(const Tensor& totals, const std::vector<Tensor>& edges);

}  // namespace tenun::ops
