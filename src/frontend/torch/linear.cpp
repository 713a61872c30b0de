// A shortcut for `linear`. Autograd gets one node for it, where PyTorch's pieces make two to four.

#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/linear_native.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/generated/Functions.h>
#include <torch/library.h>

#include <algorithm>

#include "frontend/torch/precision.h"
#include "frontend/torch/shortcuts.h"
#include "ops/arithmetic.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace tenun::bridge {
namespace {

/// Of the input, the weight and the bias.
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
using Wanted = std::array<bool, 3>;

bool is_plain(const at::Tensor& tensor, const at::Tensor& input) {
  return is_bare(tensor) && tensor.dtype() == input.dtype() && !has_tangent(tensor);
}

int64_t row_count(const at::Tensor& x) { return x.numel() / x.size(-1); }

/// A matmul is fastest with all its rows along one dimension.
Tensor read_rows(const at::Tensor& x) {
  if (x.is_contiguous()) return read_strided(x, {row_count(x), x.size(-1)}, {x.size(-1), 1});
  return ops::reshape(read(x), {row_count(x), x.size(-1)});
}

/// These can be differentiated and transformed.
Gradients gradients_in_pieces(const at::Tensor& input, const at::Tensor& gradient, const at::Tensor& weight,
                              Wanted wanted) {
  const at::Tensor rows = gradient.reshape({-1, weight.size(0)});
  return {wanted[0] ? rows.mm(weight).view(input.sizes()) : at::Tensor(),
          wanted[1] ? rows.t().mm(input.reshape({-1, weight.size(1)})) : at::Tensor(),
          wanted[2] ? rows.sum(0) : at::Tensor()};
}

Gradients gradients_of(const at::Tensor& input, const at::Tensor& gradient, const at::Tensor& weight, Wanted wanted) {
  const bool are_plain = is_plain(input, input) && is_plain(gradient, input) && is_plain(weight, input);
  if (!are_plain || at::GradMode::is_enabled() || is_watched())
    return gradients_in_pieces(input, gradient, weight, wanted);
  return run_as("linear_backward", input, [&] {
    const ops::Tf32Scope precision = matmul_precision();
    const Tensor rows = read_rows(gradient);
    Gradients result;
    auto& [of_input, of_weight, of_bias] = result;
    if (wanted[1]) of_weight = wrap(ops::matmul("linear_backward", ops::transpose(rows, 0, 1), read_rows(input)));
    if (wanted[0]) of_input = wrap_reshaped(ops::matmul("linear_backward", rows, read(weight)), input.sizes());
    if (wanted[2]) of_bias = wrap(ops::cast(ops::sum(ops::widen(rows), {0}, false), rows.dtype()));
    return result;
  });
}

bool is_common_case(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  if (!is_plain(input, input) || !is_plain(weight, input) || is_watched()) return false;
  const at::ScalarType type = input.scalar_type();
  const bool is_native_float = type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
  const bool sizes_agree = input.dim() > 0 && weight.dim() == 2 && input.size(-1) == weight.size(1);
  if (!is_native_float || !sizes_agree || !input.is_contiguous()) return false;
  return !bias.defined() || (is_plain(bias, input) && bias.sizes() == weight.sizes().slice(0, 1));
}

at::Tensor record_linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  return run_as("linear", input, [&] {
    const ops::Tf32Scope precision = matmul_precision();
    const int64_t count = row_count(input);
    at::DimVector sizes(input.sizes());
    sizes.pop_back();
    const bool is_flat = count == 1 || std::ranges::count(sizes, count) > 0;
    const Tensor rows = is_flat ? read(input) : read_rows(input);
    sizes.push_back(weight.size(0));
    return wrap_reshaped(ops::linear(rows, read(weight), read(bias)), sizes);
  });
}

at::Tensor linear_below_autograd(const at::Tensor& input, const at::Tensor& weight,
                                 const std::optional<at::Tensor>& given_bias) {
  const at::Tensor bias = given_bias.value_or(at::Tensor());
  if (!is_common_case(input, weight, bias)) return at::native::linear(input, weight, given_bias);
  return record_linear(input, weight, bias);
}

#ifdef _WIN32

/// PyTorch's DLLs do not export the methods of its node, so training takes the pieces.
at::Tensor linear_with_gradients(const at::Tensor& input, const at::Tensor& weight,
                                 const std::optional<at::Tensor>& bias) {
  const bool needs_node = needs_gradient(input) || needs_gradient(weight) || (bias && needs_gradient(*bias));
  return needs_node ? at::native::linear(input, weight, bias) : linear_below_autograd(input, weight, bias);
}

#else

using torch::autograd::SavedVariable;

/// PyTorch's own node, which compiled autograd knows, but without the call of `linear_backward` that few transforms do.
struct LinearBackward final : torch::autograd::generated::LinearBackward0 {
  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    const std::scoped_lock lock(mutex_);
    const at::Tensor input = input_.unpack();
    const at::Tensor weight = weight_.unpack();
    if (!gradients[0].defined()) return torch::autograd::variable_list(3);
    const Wanted wanted{task_should_compute_output(0), task_should_compute_output(1), task_should_compute_output(2)};
    auto [of_input, of_weight, of_bias] = gradients_of(input, gradients[0], weight, wanted);
    return {std::move(of_input), std::move(of_weight), std::move(of_bias)};
  }
};

/// Older versions of PyTorch hold nodes in shared pointers.
template <typename Node>
auto make_node() {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>();
  } else {
    return std::shared_ptr<Node>(new Node, [](Node* node) { deleteNode(node); });
  }
}

/// As the view that PyTorch's pieces save: it keeps this memory even if the tensor's `data` is replaced.
at::Tensor alias_of(const at::Tensor& tensor, const torch::autograd::Edge& edge) {
  at::Tensor alias = tensor.tensor_data();
  if (edge.is_valid()) torch::autograd::impl::set_gradient_edge(alias, edge);
  return alias;
}

at::Tensor linear_with_gradients(const at::Tensor& input, const at::Tensor& weight,
                                 const std::optional<at::Tensor>& given_bias) {
  const at::Tensor bias = given_bias.value_or(at::Tensor());
  const bool needs_node = needs_gradient(input) || needs_gradient(weight) || needs_gradient(bias);
  if (!needs_node) return linear_below_autograd(input, weight, given_bias);
  // The node keeps the input, which the pieces let go of if the weight is frozen.
  const bool is_trained = needs_gradient(weight);
  // A checkpoint's recomputation must save what its first pass did, even if only one of them is watched.
  const bool has_saving_hooks = at::SavedTensorDefaultHooks::get_hooks().has_value();
  if (!is_trained || has_saving_hooks || !is_common_case(input, weight, bias) || !weight.is_contiguous())
    return at::native::linear(input, weight, given_bias);
  const auto node = make_node<LinearBackward>();
  node->set_next_edges(torch::autograd::collect_next_edges(input, weight, bias));
  node->input_ = SavedVariable(input.dim() == 2 ? input : alias_of(input, node->next_edge(0)), /*is_output=*/false);
  // Only the input's gradient reads the weight. Without one, a write to the weight must not spoil the node.
  node->weight_ =
      SavedVariable(needs_gradient(input) ? alias_of(weight, node->next_edge(1)) : at::Tensor(weight.variable_data()),
                    /*is_output=*/false);
  at::Tensor result = record_linear(input, weight, bias);
  torch::autograd::set_history(result, node);
  return result;
}

#endif

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { library.impl("linear", TORCH_FN(linear_with_gradients)); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("linear", TORCH_FN(linear_below_autograd));
  library.impl("linear_backward", TORCH_FN(gradients_of));
}

}  // namespace
}  // namespace tenun::bridge
