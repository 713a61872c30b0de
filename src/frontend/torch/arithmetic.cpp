// Shortcuts for the four arithmetic operators on two tensors that need no promotion, no broadcast and no strides.

#include <ATen/ops/add_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/sub_ops.h>
#include <torch/library.h>

#include "frontend/torch/dispatch.h"
#include "frontend/torch/shortcuts.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

constexpr std::string_view kNamespace = "aten::";

bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  if (!is_bare(a) || !is_bare(b) || a.dtype() != b.dtype()) return false;
  const bool is_computed_as_stored = a.scalar_type() == at::kFloat || a.scalar_type() == at::kDouble;
  return is_computed_as_stored && a.sizes() == b.sizes() && a.is_contiguous() && b.is_contiguous();
}

bool is_default(const at::Scalar& alpha) { return alpha.isIntegral(/*includeBool=*/false) && alpha.equal(1); }

/// `Alpha` is the factor of `b` in a sum or a difference.
template <typename Schema, Op kOp, typename... Alpha>
at::Tensor arithmetic(const at::Tensor& a, const at::Tensor& b, const Alpha&... alpha) {
  if (are_alike(a, b) && (is_default(alpha) && ...)) {
    return run_as(std::string_view(Schema::name).substr(kNamespace.size()), a, [&] {
      const Tensor first = read_strided(a, a.sizes(), a.strides());
      const Tensor second = read_strided(b, b.sizes(), b.strides());
      return wrap_reshaped(prim::binary(kOp, first, second), a.sizes());
    });
  }
  static const BoxedCall& kernel = kernel_behind_shortcut({Schema::name, Schema::overload_name});
  torch::jit::Stack stack = c10::impl::boxArgs<const at::Tensor&, const at::Tensor&, const Alpha&...>(a, b, alpha...);
  kernel(stack);
  return std::move(stack.back()).toTensor();
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("add.Tensor", TORCH_FN((arithmetic<at::_ops::add_Tensor, Op::Add, at::Scalar>)));
  library.impl("sub.Tensor", TORCH_FN((arithmetic<at::_ops::sub_Tensor, Op::Sub, at::Scalar>)));
  library.impl("mul.Tensor", TORCH_FN((arithmetic<at::_ops::mul_Tensor, Op::Mul>)));
  library.impl("div.Tensor", TORCH_FN((arithmetic<at::_ops::div_Tensor, Op::Div>)));
}

}  // namespace
}  // namespace tenun::bridge
