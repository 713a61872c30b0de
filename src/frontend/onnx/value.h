#pragma once

#include <memory>
#include <vector>

#include "frontend/onnx/element.h"
#include "runtime/tensor.h"

namespace tenun::onnx {

/// What a name in a model stands for: a tensor, a sequence of them, or nothing, which is also an empty optional.
struct Value {
  Value() = default;
  Value(Tensor held, const Element* type = nullptr)  // NOLINT(google-explicit-constructor)
      : tensor(std::move(held)), narrow(type != nullptr && type->narrow ? type : nullptr) {}
  explicit Value(std::vector<Tensor> items) : sequence(std::make_shared<std::vector<Tensor>>(std::move(items))) {}

  Tensor tensor;
  /// The tensor's type, where that is narrow.
  const Element* narrow = nullptr;
  /// It is changed only by its sole holder.
  std::shared_ptr<std::vector<Tensor>> sequence;

  const Element& element() const { return narrow != nullptr ? *narrow : element_of(tensor.dtype()); }
};

using Values = std::vector<Value>;

}  // namespace tenun::onnx
