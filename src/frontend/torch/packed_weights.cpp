// What `tenun.torch.quantize` keeps of a weight, and the weight that this stands for.

#include "ops/packed_weights.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/linear.h>
#include <torch/library.h>

#include "frontend/torch/shortcuts.h"
#include "frontend/torch/storage_variable.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

constexpr int64_t kBlock = 32;

/// One tensor, since `torch.compile` checks each at every call.
at::Tensor quantize(const at::Tensor& weight, int64_t bits) {
  return run_as("quantize", weight, [&] {
    return wrap(ops::PackedWeights::quantize(read(weight), static_cast<int>(bits), kBlock).join());
  });
}

ops::JoinedWeights read_weights(const at::Tensor& words, int64_t bits, int64_t outputs, int64_t inputs) {
  return {{outputs, inputs}, static_cast<int>(bits), kBlock, read(words)};
}

at::Tensor dequantize(const at::Tensor& words, int64_t bits, int64_t outputs, int64_t inputs, at::ScalarType type) {
  return run_as("dequantize", words, [&] {
    at::Tensor weight = wrap(ops::cast(read_weights(words, bits, outputs, inputs).unpack(), to_dtype(type)));
    if (has_variable(weight)) variable_of(weight.storage()).is_read_only = true;
    return weight;
  });
}

/// `linear` with the weight that `dequantize` gives. Without gradients, it may round its factors.
at::Tensor quantized_linear(const at::Tensor& input, const std::optional<at::Tensor>& given_bias,
                            const at::Tensor& words, int64_t bits, int64_t outputs, int64_t inputs,
                            at::ScalarType type) {
  const at::Tensor bias = given_bias.value_or(at::Tensor());
  const auto is_plain = [&](const at::Tensor& x) { return is_bare(x) && x.dtype() == type && !is_differentiated(x); };
  const bool is_common_case = is_bare(words) && is_plain(input) && input.dim() > 0 && input.size(-1) == inputs &&
                              (!bias.defined() || (is_plain(bias) && bias.sizes() == at::IntArrayRef(outputs)));
  if (!is_common_case || is_watched() || at::autocast::is_autocast_enabled(kDevice.type())) {
    static const auto kDequantize =
        c10::Dispatcher::singleton().findSchemaOrThrow("tenun::dequantize", "").typed<decltype(dequantize)>();
    return at::linear(input, kDequantize.call(words, bits, outputs, inputs, type), given_bias);
  }
  return run_as("linear", input, [&] {
    at::DimVector sizes(input.sizes());
    sizes.back() = outputs;
    const Tensor rows = ops::reshape(read(input), {input.numel() / inputs, inputs});
    return wrap_reshaped(read_weights(words, bits, outputs, inputs).linear(rows, read(bias)), sizes);
  });
}

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.def("quantize(Tensor weight, int bits) -> Tensor");
  library.def("dequantize(Tensor words, int bits, int outputs, int inputs, ScalarType dtype) -> Tensor");
  library.def(
      "quantized_linear(Tensor input, Tensor? bias, Tensor words, int bits, int outputs, int inputs, ScalarType dtype) "
      "-> Tensor",
      TORCH_FN(quantized_linear));
}

TORCH_LIBRARY_IMPL(tenun, PrivateUse1, library) {
  library.impl("quantize", TORCH_FN(quantize));
  library.impl("dequantize", TORCH_FN(dequantize));
}

}  // namespace
}  // namespace tenun::bridge
