#pragma once

#include <optional>

#include "record/tensor.h"

/// Operations whose shapes depend on values. Each reads one number back, which runs the pending graph.
namespace tenun::ops {

/// The I64 row-major positions of the elements that are not zero. Given a `count`, nothing is read: the result has
/// that many, and ends in -1 where there are fewer.
Tensor nonzero_positions(const Tensor& x, std::optional<Size> count = std::nullopt);
/// Row-major positions in `shape`, as [positions, rank].
Tensor unravel(const Tensor& flat, const Shape& shape);
/// The positions of the elements that are not zero, as I64 [count, rank].
Tensor nonzero(const Tensor& x);

/// The elements of `x` where the Bool `mask` is true, as a vector. The two broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// `base` with the first elements of `source` in the places where `mask`, which broadcasts, is true. Nothing is read.
Tensor masked_scatter(const Tensor& base, const Tensor& mask, const Tensor& source);

/// Each position `i` of the I64 vector `counts`, `counts[i]` times. Nothing is read if the `total` is given.
Tensor repeated_positions(const Tensor& counts, std::optional<int64_t> total = std::nullopt);

/// For each number from zero to the greatest of the integer vector `x`, and at least `least` of them: how often it
/// occurs, or the sum of the `weights` of those that equal it.
Tensor count_occurrences(const Tensor& x, const Tensor& weights, int64_t least);

/// Whether each element of `x` equals one of the vector `candidates`, of the same type. Nothing is read.
Tensor is_among(const Tensor& x, const Tensor& candidates);

/// All but `values` are I64 vectors.
struct Unique {
  Tensor values;
  Tensor firsts;   ///< Where each of `values` first occurs.
  Tensor inverse;  ///< For each slice of the input, its place in `values`.
  Tensor counts;
};

/// The distinct slices along `dim`, in lexicographic order. A NaN is distinct from everything. For distinct elements,
/// reshape `x` to a vector.
Unique unique(const Tensor& x, int64_t dim);
/// The slices along `dim` that differ from the one before.
Unique unique_consecutive(const Tensor& x, int64_t dim);

}  // namespace tenun::ops
