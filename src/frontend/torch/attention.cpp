// Attention, as a whole layer.

#include "ops/attention.h"

#include <ATen/ops/_scaled_dot_product_attention_math_native.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/generator.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/whole_layers.h"
#include "ops/movement.h"
#include "ops/pointwise.h"

namespace tenun::bridge {
namespace {

/// The arguments that are no tensors, in the form in which autograd saves them: whether the mask is causal, the scale
/// and whether heads are grouped; then dropout's probability, seed and first counter.
using Options = std::tuple<std::tuple<bool, std::optional<double>, bool>, std::tuple<double, int64_t, int64_t>>;

/// The tensors begin with the query, the key, the value and the mask.
ops::Attention arguments_of(const Tensors& x, const Options& options) {
  const auto [causal, scale, grouped] = std::get<0>(options);
  const auto [dropout, seed, counter] = std::get<1>(options);
  const ops::RandomStream draws{static_cast<uint64_t>(seed), static_cast<uint64_t>(counter)};
  return {read(x[0]), read(x[1]), read(x[2]), read(x[3]), causal, scale, grouped, dropout, draws};
}

/// The same function in PyTorch's operators, which autograd can differentiate again. It drops the same weights.
at::Tensor in_pieces(const Tensors& x, const ops::Attention& arguments) {
  if (arguments.dropout == 0) {
    return at::native::scaled_dot_product_attention(x[0], x[1], x[2], if_defined(x[3]), 0, arguments.causal,
                                                    arguments.scale, arguments.grouped);
  }
  OptionalTensor bias = if_defined(x[3]);
  if (bias && bias->scalar_type() == at::kBool) bias = bias->to(x[0].scalar_type()).log();
  const at::Tensor weights = std::get<1>(at::native::_scaled_dot_product_attention_math(
      x[0], x[1], x[2], bias, 0, arguments.causal, std::nullopt, arguments.scale, arguments.grouped));
  const at::Tensor factors = wrap(ops::dropout_factors(arguments));
  const at::Tensor value = arguments.grouped ? x[2].repeat_interleave(x[0].size(-3) / x[2].size(-3), -3) : x[2];
  return weights.mul(factors).to(value.scalar_type()).matmul(value);
}

struct AttentionFunction : torch::autograd::Function<AttentionFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& query, const at::Tensor& key,
                            const at::Tensor& value, const OptionalTensor& mask, double dropout, bool causal,
                            std::optional<double> scale, bool grouped) {
    const OperatorScope scope("scaled_dot_product_attention");
    const at::Tensor given_mask = mask.value_or(at::Tensor());
    ops::Attention arguments =
        arguments_of({query, key, value, given_mask}, {{causal, scale, grouped}, {dropout, 0, 0}});
    if (dropout != 0) arguments.draws = reserve_random({}, element_count(ops::score_shape(arguments)));
    const auto [output, shift, row_scale] = ops::attention(arguments);
    context->save_for_backward({query, key, value, given_mask, wrap(output), wrap(shift), wrap(row_scale)});
    context->saved_data["options"] =
        Options({causal, scale, grouped}, {dropout, arguments.draws.seed, arguments.draws.counter});
    // PyTorch's fused kernel, which takes four dimensions and no dropout, lays its result out like the query.
    const bool is_fused = query.dim() == 4 && dropout == 0 && query.stride(-1) == 1;
    const Tensor rounded = prim::cast(output, to_dtype(query.scalar_type()));
    if (!is_fused || !has_shape(query, output.shape())) return wrap(rounded);
    return wrap(rounded, at::infer_dense_strides(query.sizes(), query.strides()));
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto options = context->saved_data["options"].to<Options>();
    Tensors result;
    if (needs_pieces(gradients)) {
      const auto pieces = [&](const Tensors& x) -> Tensors { return {in_pieces(x, arguments_of(saved, options))}; };
      result = differentiate(pieces, {saved.begin(), saved.begin() + 4}, gradients);
    } else {
      const OperatorScope scope("scaled_dot_product_attention_backward");
      const auto [query, key, value, mask] = ops::attention_backward(read(gradients[0]), arguments_of(saved, options),
                                                                     {read(saved[4]), read(saved[5]), read(saved[6])});
      result = wrap_all({query, key, value, mask});
    }
    result.resize(8);  // One for each argument.
    return result;
  }
};

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const OptionalTensor& mask, double dropout, bool causal, std::optional<double> scale,
                     bool grouped) {
  const OptionalTensor given_mask = if_defined(mask.value_or(at::Tensor()));
  // Only PyTorch's fused kernel takes a mask beside `causal`, and the pieces refuse it.
  const bool takes_both = query.dim() == 4 && dropout == 0;
  const bool takes_mask = !given_mask || (is_ordinary(*given_mask) && (!causal || takes_both));
  const bool is_probability = dropout >= 0 && dropout <= 1;
  if (!is_probability || !are_ordinary_floats({query, key, value}) || !takes_mask) {
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout, causal, scale, grouped);
  }
  return AttentionFunction::apply(query, key, value, given_mask, dropout, causal, scale, grouped);
}

void register_layer(torch::Library& library) { library.impl("scaled_dot_product_attention", TORCH_FN(attention)); }

// Inference mode skips the first key.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_layer(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { register_layer(library); }

/// The arguments of PyTorch's fused operator for the CPU, which graphs that were traced there call. The query is at
/// `first`, and the last four are dropout's probability, whether the mask is causal, the mask and the scale.
ops::Attention flash_arguments(const Call& call, size_t first) {
  const size_t last = call.size() - 1;
  const Tensor query = call.value(first);
  const Tensor key = call.value(first + 1);
  const Tensor value = call.value(first + 2);
  const Tensor mask = call.value(last - 1);
  const bool are_alike = query.rank() == 4 && key.rank() == 4 && key.shape() == value.shape() &&
                         query.dim(0) == key.dim(0) && query.elements() > 0 && key.elements() > 0;
  const bool takes_mask = !mask || (mask.dtype() == query.dtype() && (mask.rank() == 2 || mask.rank() == 4));
  if (!are_alike || !takes_mask || call.real(last - 3) != 0) throw Unsupported();
  return {query, key, value, mask, call.flag(last - 2), call[last].toOptional<double>(), query.dim(1) != key.dim(1)};
}

/// Dense strides by which dimension 1, the heads, lies within dimension 2.
c10::DimVector strides_with_heads_inside(const Tensor& x) {
  Layout layout = row_major(x.rank());
  std::swap(layout[1], layout[2]);
  return to_dims(strides_of(x.shape(), layout));
}

void flash_attention(Call& call) {
  const ops::Attention arguments = flash_arguments(call, 0);
  const auto [output, shift, scale] = ops::attention(arguments);
  call.give_like(prim::cast(output, arguments.query.dtype()), call.tensor(0));
  const Tensor logarithm = ops::where(ops::is_nonzero(scale), ops::binary(Op::Sub, shift, ops::log(scale)), shift);
  const Tensor log_sum_exp = ops::select(logarithm, -1, 0);
  call.give({log_sum_exp, strides_with_heads_inside(log_sum_exp)});
}

void flash_attention_backward(Call& call) {
  const ops::Attention arguments = flash_arguments(call, 1);
  const Tensor output = ops::widen(call.value(4));
  const Tensor shift = ops::unsqueeze(call.value(5), -1);
  const Shape rows{arguments.query.dim(0), arguments.query.dim(1), arguments.query.dim(2), 1};
  if (output.type() != ops::widen(arguments.query).type() || shift.type() != ValueType{output.dtype(), rows}) {
    throw Unsupported();
  }
  const ops::AttentionGradients gradients =
      ops::attention_backward(call.value(0), arguments, {output, shift, ops::expand(ops::constant(shift, 1), rows)});
  for (const Tensor& gradient : {gradients.query, gradients.key, gradients.value})
    call.give({gradient, strides_with_heads_inside(gradient)});
}

const Operators kOperators = {
    {"_scaled_dot_product_flash_attention_for_cpu", flash_attention},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", flash_attention_backward},
};

/// `TransformerEncoder` asks whether its padded batch can become a nested tensor, which none on the device can.
bool can_be_nested(const at::Tensor& /*batch*/, const at::Tensor& /*mask*/) { return false; }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(can_be_nested));
}

}  // namespace
}  // namespace tenun::bridge
