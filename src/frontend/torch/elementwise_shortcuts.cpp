// Shortcuts for arithmetic and the common activations, on tensors that need no promotion, no broadcast and no strides.

#include <ATen/ops/add.h>
#include <ATen/ops/div.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/relu.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/tanh.h>
#include <torch/library.h>

#include "frontend/torch/dispatch.h"
#include "frontend/torch/shortcuts.h"
#include "ops/activation.h"
#include "ops/arithmetic.h"

namespace tenun::bridge {
namespace {

bool is_computed_as_stored(const at::Tensor& x) {
  return is_bare(x) && (x.scalar_type() == at::kFloat || x.scalar_type() == at::kDouble) && x.is_contiguous();
}

bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  return is_computed_as_stored(a) && is_computed_as_stored(b) && a.dtype() == b.dtype() && a.sizes() == b.sizes();
}

bool is_default(const at::Scalar& alpha) { return alpha.isIntegral(/*includeBool=*/false) && alpha.equal(1); }

Tensor read_bare(const at::Tensor& x) { return read_strided(x, x.sizes(), x.strides()); }

/// Gives a result with the sizes of `first_argument`.
template <typename Schema>
at::Tensor record(const at::Tensor& first_argument, const auto& formula) {
  constexpr std::string_view kFullName = Schema::name;
  constexpr std::string_view kName = kFullName.substr(kFullName.rfind(':') + 1);
  return run_as(kName, first_argument, [&] { return wrap_reshaped(formula(), first_argument.sizes()); });
}

template <typename Schema, typename... Arguments>
at::Tensor call_general_kernel(const Arguments&... arguments) {
  static const BoxedCall& kernel = kernel_behind_shortcut({Schema::name, Schema::overload_name});
  torch::jit::Stack stack = c10::impl::boxArgs<const Arguments&...>(arguments...);
  kernel(stack);
  return std::move(stack.back()).toTensor();
}

template <typename Schema, Tensor (*kFunction)(const Tensor&)>
at::Tensor activation(const at::Tensor& x) {
  if (!is_computed_as_stored(x)) return call_general_kernel<Schema>(x);
  return record<Schema>(x, [&] { return kFunction(read_bare(x)); });
}

/// `Alpha` is the factor of `b` in a sum or a difference.
template <typename Schema, Op kOp, typename... Alpha>
at::Tensor arithmetic(const at::Tensor& a, const at::Tensor& b, const Alpha&... alpha) {
  if (!are_alike(a, b) || !(is_default(alpha) && ...)) return call_general_kernel<Schema>(a, b, alpha...);
  return record<Schema>(a, [&] {
    const Tensor first = read_bare(a);
    return prim::binary(kOp, first, read_bare(b));
  });
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("add.Tensor", TORCH_FN((arithmetic<at::_ops::add_Tensor, Op::Add, at::Scalar>)));
  library.impl("sub.Tensor", TORCH_FN((arithmetic<at::_ops::sub_Tensor, Op::Sub, at::Scalar>)));
  library.impl("mul.Tensor", TORCH_FN((arithmetic<at::_ops::mul_Tensor, Op::Mul>)));
  library.impl("div.Tensor", TORCH_FN((arithmetic<at::_ops::div_Tensor, Op::Div>)));
  library.impl("relu", TORCH_FN((activation<at::_ops::relu, ops::relu>)));
  library.impl("sigmoid", TORCH_FN((activation<at::_ops::sigmoid, ops::sigmoid>)));
  library.impl("tanh", TORCH_FN((activation<at::_ops::tanh, ops::tanh>)));
}

}  // namespace
}  // namespace tenun::bridge
