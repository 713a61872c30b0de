#pragma once

#include <string_view>

#include "record/tensor.h"

namespace tenun::ops {

/// NumPy's matmul, as one contraction: the result lacks the dimension that a vector lacks, and the dimensions before a
/// matrix broadcast. Errors are thrown in the name of the operator `name`.
Tensor matmul(std::string_view name, const Tensor& a, const Tensor& b);

/// `beta * addend + alpha * matmul(a, b)`, rounded once. The addend broadcasts to the product; a `beta` of zero leaves
/// it out, NaN and all.
Tensor add_matmul(std::string_view name, const Tensor& addend, const Tensor& a, const Tensor& b, Scalar beta,
                  Scalar alpha);

/// `input` times the transposed `weight`, plus `bias` if there is one. They have one type, and their sizes agree.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias);
/// The same, not rounded to a half type.
Tensor wide_linear(const Tensor& input, const Tensor& weight, const Tensor& bias);

}  // namespace tenun::ops
