#pragma once

#include <memory>
#include <vector>

#include "frontend/onnx/element.h"
#include "ops/arithmetic.h"

namespace tenun::onnx {

/// What a tensor of F32 was dequantized from.
struct Dequantized {
  Tensor codes;
  /// One number each, or vectors along `dim`. The zero point may be absent.
  Tensor scale;
  Tensor zero;
  int dim = -1;
};

/// What a name in a model stands for: a tensor, a sequence of them, or nothing, which is also an empty optional.
struct Value {
  Value() = default;
  Value(Tensor held, const Element* type = nullptr)  // NOLINT(google-explicit-constructor)
      : tensor(std::move(held)), narrow(type != nullptr && type->narrow ? type : nullptr) {}
  explicit Value(std::vector<Tensor> items) : sequence(std::make_shared<std::vector<Tensor>>(std::move(items))) {}

  Tensor tensor;
  /// The F32 result that `tensor` is rounded from, if an operator made it. As in ONNX Runtime, a formula that is
  /// spelled out in operators of a half type then neither overflows nor rounds between them.
  Tensor unrounded;
  /// With this, a product can take the codes instead.
  std::shared_ptr<const Dequantized> dequantized;
  /// The tensor's type, where that is narrow.
  const Element* narrow = nullptr;
  /// It is changed only by its sole holder.
  std::shared_ptr<std::vector<Tensor>> sequence;

  const Element& element() const { return narrow != nullptr ? *narrow : element_of(tensor.dtype()); }
  const Tensor& most_precise() const { return unrounded ? unrounded : tensor; }
};

using Values = std::vector<Value>;

/// An operator's result `x` as a value of `dtype`.
inline Value result_as(const Tensor& x, DType dtype) {
  Value result(ops::cast(x, dtype));
  if (is_half(dtype) && !is_half(x.dtype())) result.unrounded = ops::cast(x, DType::F32);
  return result;
}

}  // namespace tenun::onnx
