// Attention, as a whole layer.

#include "ops/attention.h"

#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/whole_layers.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

struct AttentionFunction : torch::autograd::Function<AttentionFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& query, const at::Tensor& key,
                            const at::Tensor& value, const OptionalTensor& mask, bool causal,
                            std::optional<double> scale, bool grouped) {
    const OperatorScope scope("scaled_dot_product_attention");
    const at::Tensor given_mask = mask.value_or(at::Tensor());
    const auto [output, shift, row_scale] =
        ops::attention({read(query), read(key), read(value), read(given_mask), causal, scale, grouped});
    context->save_for_backward({query, key, value, given_mask, wrap(output), wrap(shift), wrap(row_scale)});
    context->saved_data["options"] = std::tuple(causal, scale, grouped);
    // PyTorch's fused kernel, which takes four dimensions, lays its result out like the query.
    const bool like_query = query.dim() == 4 && has_shape(query, output.shape()) && query.stride(-1) == 1;
    const Tensor rounded = prim::cast(output, to_dtype(query.scalar_type()));
    return like_query ? wrap(rounded, at::infer_dense_strides(query.sizes(), query.strides())) : wrap(rounded);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto options = context->saved_data["options"].to<std::tuple<bool, std::optional<double>, bool>>();
    const bool causal = std::get<0>(options);
    const std::optional<double> scale = std::get<1>(options);
    const bool grouped = std::get<2>(options);
    Tensors result;
    if (needs_pieces(gradients)) {
      const auto pieces = [&](const Tensors& x) -> Tensors {
        return {
            at::native::scaled_dot_product_attention(x[0], x[1], x[2], if_defined(x[3]), 0, causal, scale, grouped)};
      };
      result = differentiate(pieces, {saved.begin(), saved.begin() + 4}, gradients);
    } else {
      const OperatorScope scope("scaled_dot_product_attention_backward");
      const ops::Attention arguments{read(saved[0]), read(saved[1]), read(saved[2]), read(saved[3]),
                                     causal,         scale,          grouped};
      const auto [query, key, value, mask] =
          ops::attention_backward(read(gradients[0]), arguments, {read(saved[4]), read(saved[5]), read(saved[6])});
      result = wrap_all({query, key, value, mask});
    }
    result.resize(7);  // One for each argument.
    return result;
  }
};

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const OptionalTensor& mask, double dropout, bool causal, std::optional<double> scale,
                     bool grouped) {
  const OptionalTensor given_mask = if_defined(mask.value_or(at::Tensor()));
  // Only PyTorch's fused kernel takes a mask beside `causal`, and the pieces refuse it.
  const bool takes_mask = !given_mask || (is_ordinary(*given_mask) && (!causal || query.dim() == 4));
  if (dropout != 0 || !are_ordinary_floats({query, key, value}) || !takes_mask) {
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale, grouped);
  }
  return AttentionFunction::apply(query, key, value, given_mask, causal, scale, grouped);
}

void register_layer(torch::Library& library) { library.impl("scaled_dot_product_attention", TORCH_FN(attention)); }

// Inference mode skips the first key.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_layer(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { register_layer(library); }

/// `TransformerEncoder` asks whether its padded batch can become a nested tensor, which none on the device can.
bool can_be_nested(const at::Tensor& /*batch*/, const at::Tensor& /*mask*/) { return false; }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(can_be_nested));
}

}  // namespace
}  // namespace tenun::bridge
