#pragma once

#include <vector>

#include "record/tensor.h"

/// Values that are made from numbers and positions.
namespace tenun::ops {

/// `start + step * position`, computed in the type of those two scalars.
Tensor arange(const Tensor& start, const Tensor& step, Size count);
/// `count` floats at equal distances, with both ends exact.
Tensor linspace(DType dtype, double start, double end, Size count);
Tensor eye(DType dtype, Size rows, Size columns);

/// `x` with zeros above, or below, the `diagonal`th diagonal of its last two dimensions.
Tensor lower_triangle(const Tensor& x, int64_t diagonal);
Tensor upper_triangle(const Tensor& x, int64_t diagonal);

/// As the `pad` primitive, but a `fill` other than zero is not part of the plan.
Tensor pad_with(const Tensor& x, const Shape& shape, const Sizes& before, Scalar fill);

}  // namespace tenun::ops
