#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <span>
#include <string_view>

#include "frontend/torch/storage.h"
#include "platform/error.h"

namespace tenun::ops {
struct Complex;
}

namespace tenun::bridge {

/// One call of an operator: its arguments by their position in the schema, and the results that its kernel gives.
/// A kernel only says what the results are. Whether they become new tensors, or go into `self` or `out`, follows from
/// the schema once the kernel has returned, so a kernel that throws has changed nothing.
class Call {
 public:
  struct Result {
    Tensor value = {};
    c10::DimVector strides = {};  ///< Of a new tensor. None stand for the contiguous ones.
    bool converts = false;        ///< Whether it may go into `self` or `out` of a type to which it can be cast.
    c10::IValue ready = {};       ///< In place of `value`.
    Tensor imaginary = {};        ///< Makes the result complex, with `value` as its real part.
  };

  /// `destination` is the tensor that the first result will go into, or null for a new one.
  explicit Call(std::span<const c10::IValue> arguments, const at::Tensor* destination = nullptr)
      : arguments_(arguments), destination_(destination) {}

  /// The arguments, not counting `out` ones.
  size_t size() const { return arguments_.size(); }
  std::span<const c10::IValue> arguments() const { return arguments_; }
  const c10::IValue& operator[](size_t position) const { return arguments_[position]; }
  const at::Tensor* destination() const { return destination_; }

  /// False for None, for an undefined tensor, and past the last argument.
  bool has(size_t position) const;

  /// Undefined where the argument is absent.
  const at::Tensor& tensor(size_t position) const;
  /// The elements of a tensor on the device. No value where the argument is absent.
  Tensor value(size_t position) const { return read(tensor(position)); }
  /// The elements of each tensor of a list.
  std::vector<Tensor> values(size_t position) const;

  bool flag(size_t position) const { return arguments_[position].toBool(); }
  int64_t integer(size_t position) const { return arguments_[position].toInt(); }
  /// A `float` or a `Scalar`. Throws Unsupported for a complex one.
  double real(size_t position) const;
  std::string_view string(size_t position) const { return arguments_[position].toStringRef(); }
  /// Empty where the argument is absent.
  Sizes integers(size_t position) const;
  std::vector<bool> flags(size_t position) const;
  /// A `ScalarType?` argument.
  DType dtype_or(size_t position, DType otherwise) const;

  /// Each of these gives the next result. A Tensor without a value gives an undefined tensor.
  void give(Result result) { results_.push_back(std::move(result)); }
  void give(Tensor value) { give(Result{std::move(value)}); }
  /// Complex if it has an imaginary part.
  void give_parts(const ops::Complex& value, c10::DimVector strides = {});
  /// Channels last, if `model` is and has the rank of `value`.
  void give_in_format_of(Tensor value, const at::Tensor& model);
  /// With the order of strides that `empty_like(model)` has. `value` has the shape of `model`.
  void give_like(Tensor value, const at::Tensor& model);
  /// A number, a list, or a tensor that the kernel has made itself.
  void give_ready(c10::IValue result) { give(Result{.ready = std::move(result)}); }

  /// Leaves the call to the fallback, without the time that throwing Unsupported takes.
  void decline() { is_declined_ = true; }
  bool is_declined() const { return is_declined_; }

  std::span<Result> results() { return results_; }

 private:
  std::span<const c10::IValue> arguments_;
  const at::Tensor* destination_;
  c10::SmallVector<Result, 3> results_;
  bool is_declined_ = false;
};

/// Throws UsageError unless `result` can go into `destination`. With `resizes`, their shapes may differ.
void check_destination(const at::Tensor& destination, const Call::Result& result, bool resizes);

/// Throws UsageError or IndexError for a call that PyTorch refuses, and Unsupported to fall back.
using Kernel = std::function<void(Call&)>;

/// A table of kernels, defined as a constant at namespace scope. They are registered when the device is.
class Operators {
 public:
  struct Entry {
    /// Overloads in `aten` that share the kernel, apart by spaces: "add.Tensor add.Scalar". The in-place and `out`
    /// overloads that take the same arguments are found from their schemas. Those of another library have its
    /// name in front: "torchvision::nms".
    std::string names;
    Kernel kernel;
  };

  Operators(std::initializer_list<Entry> entries) : Operators(std::vector(entries)) {}
  explicit Operators(std::vector<Entry> entries);

  static std::vector<Entry>& all();
};

/// Gets the calls for which the operator's `real` kernel has thrown Unsupported, so real calls pay nothing for it.
using ComplexKernel = std::function<void(Call&, const Kernel& real)>;

/// A table of such kernels, for overloads that a table of `Operators` names too.
class ComplexOperators {
 public:
  ComplexOperators(std::initializer_list<std::pair<std::string, ComplexKernel>> entries);

  /// Empty if the overload has none.
  static ComplexKernel find(const std::string& name);
};

}  // namespace tenun::bridge
