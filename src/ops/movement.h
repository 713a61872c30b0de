#pragma once

#include <string_view>
#include <vector>

#include "record/tensor.h"

/// Operations that rearrange elements. A dimension counts from the end if it is negative.
namespace tenun::ops {

/// `dim` within 0 .. rank - 1. Throws IndexError in the name of the operator `name`.
int normalize_dim(std::string_view name, int64_t dim, int rank);

/// The shape that NumPy's rules give. Throws UsageError in the name of the operator `name`.
Shape broadcast_shape(std::string_view name, const Shape& a, const Shape& b);

Tensor reshape(const Tensor& x, Shape shape);
inline Tensor flatten(const Tensor& x) { return reshape(x, {x.elements()}); }
/// Joins the dimensions from `first` on.
Tensor flatten_from(const Tensor& x, int first);
/// A scalar as a vector of one element, and anything else as it is.
inline Tensor at_least_a_vector(const Tensor& x) { return x.rank() == 0 ? flatten(x) : x; }
Tensor expand(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const std::vector<int>& order);
Tensor transpose(const Tensor& x, int first, int second);
Tensor unsqueeze(const Tensor& x, int dim);
/// `count` elements along `dim`, from `start` on and `step` apart. A step of -1 flips.
Tensor slice(const Tensor& x, int dim, Size start, Size count, Size step = 1);
/// One position along `dim`, which the result lacks.
Tensor select(const Tensor& x, int dim, Size position);
Tensor concatenate(const std::vector<Tensor>& parts, int dim);
Tensor flip(const Tensor& x, int dim);
/// Moves each element `shift` places along `dim`, around the end.
Tensor roll(const Tensor& x, int dim, Size shift);

}  // namespace tenun::ops
