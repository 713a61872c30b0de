// What `tenun.torch.quantize` keeps of a weight, and the weight that this stands for.

#include "ops/packed_weights.h"

#include <torch/library.h>

#include "frontend/torch/shortcuts.h"
#include "frontend/torch/storage_variable.h"
#include "ops/arithmetic.h"

namespace tenun::bridge {
namespace {

constexpr int64_t kBlock = 32;

/// The scales are bits, which a module's change of type leaves alone.
std::tuple<at::Tensor, at::Tensor> quantize(const at::Tensor& weight, int64_t bits) {
  return run_as("quantize", weight, [&] {
    const auto packed = ops::PackedWeights::quantize(read(weight), static_cast<int>(bits), kBlock);
    return std::tuple(wrap(packed.words), wrap(prim::bitcast(packed.scales, DType::I16)));
  });
}

at::Tensor dequantize(const at::Tensor& words, const at::Tensor& scales, int64_t bits, int64_t outputs, int64_t inputs,
                      at::ScalarType type) {
  TORCH_CHECK(is_on_device(words) && is_on_device(scales), "dequantize takes tensors on ", kDevice);
  return run_as("dequantize", words, [&] {
    const auto unpack = [shape = Shape{outputs, inputs}, bits, words = read(words), scales = read(scales)] {
      return ops::PackedWeights{shape, static_cast<int>(bits), kBlock, words, prim::bitcast(scales, DType::BF16)}
          .unpack();
    };
    at::Tensor weight = wrap(ops::cast(unpack(), to_dtype(type)));
    if (!has_variable(weight)) return weight;
    StorageVariable& variable = variable_of(weight.storage());
    variable.is_read_only = true;
    if (is_half(to_dtype(type))) variable.unrounded = unpack;
    return weight;
  });
}

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.def("quantize(Tensor weight, int bits) -> (Tensor, Tensor)");
  library.def("dequantize(Tensor words, Tensor scales, int bits, int outputs, int inputs, ScalarType dtype) -> Tensor");
}

TORCH_LIBRARY_IMPL(tenun, PrivateUse1, library) {
  library.impl("quantize", TORCH_FN(quantize));
  library.impl("dequantize", TORCH_FN(dequantize));
}

}  // namespace
}  // namespace tenun::bridge
