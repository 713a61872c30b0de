#pragma once

#include "record/tensor.h"

/// Ordering, for every type. NaN is greater than all numbers, the two zeros are equal, and equal elements keep their
/// order.
namespace tenun::ops {

struct Sorted {
  Tensor values;
  Tensor positions;  ///< I64: where along the dimension each value came from.
};

/// A scalar counts as a vector of one element.
Sorted sort(const Tensor& x, int64_t dim, bool descending);
/// The first `count` elements that `sort` gives, for less work.
Sorted top(const Tensor& x, int64_t dim, bool descending, Size count);

/// Each of these takes one element along `dim`, which is not empty, and keeps that dimension with size 1.
/// The `rank`th least, counting from zero.
Sorted order_statistic(const Tensor& x, int64_t dim, int64_t rank);
/// The lower median. It is the first NaN if there is one, unless `skips_nan` and there are numbers too.
Sorted median(const Tensor& x, int64_t dim, bool skips_nan);
/// The least of the most frequent values, where it occurs last.
Sorted mode(const Tensor& x, int64_t dim);

/// For each of `values`, the I64 number of elements of `sorted` that are less than it, or with `or_equal` not greater.
/// `sorted` ascends along its last dimension, and is a vector or has the other dimensions of `values`.
Tensor search_sorted(const Tensor& sorted, const Tensor& values, bool or_equal);

}  // namespace tenun::ops
