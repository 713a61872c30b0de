#pragma once

#include "frontend/onnx/call.h"

/// Sums of products of quantized values, in I32. Where they can, they multiply the bytes as they are, which a
/// processor's dot instructions take, and account for the zero points afterwards.
namespace tenun::onnx {

/// A scale or a zero point that is one number, or a vector along `dim`, as it broadcasts to `x`. It may be absent.
Tensor along(const Tensor& given, const Tensor& x, int64_t dim);
/// What a matrix has for each of its rows or columns. One that has the matrix's own rank stays as it is.
Tensor by_row(const Tensor& given, const Tensor& matrix);
Tensor by_column(const Tensor& given, const Tensor& matrix);

/// The zero points are by row and by column, and may be absent.
Tensor integer_matmul(std::string_view name, const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero);
/// By the attributes of Conv. The input has one zero point, and the weight one or one for each filter.
Tensor integer_convolution(const Call& call, const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                           const Tensor& weight_zero);

// The product of a call's first two inputs as floats, without any bias. Absent unless both are dequantized bytes whose
// scales can leave the sum, and the device multiplies bytes faster than floats.
Tensor matmul_of_codes(Call& call, bool transposes_a = false, bool transposes_b = false);
Tensor convolution_of_codes(Call& call);

}  // namespace tenun::onnx
