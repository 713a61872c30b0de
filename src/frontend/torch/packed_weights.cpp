// What `tenun.torch.quantize` keeps of a weight, and the weight that this stands for.

#include "ops/packed_weights.h"

#include <torch/library.h>

#include "frontend/torch/shortcuts.h"
#include "frontend/torch/storage_variable.h"
#include "ops/arithmetic.h"
#include "ops/matmul.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

constexpr int64_t kBlock = 32;

/// One tensor, since `torch.compile` checks each at every call.
at::Tensor quantize(const at::Tensor& weight, int64_t bits) {
  return run_as("quantize", weight, [&] {
    return wrap(ops::PackedWeights::quantize(read(weight), static_cast<int>(bits), kBlock).join());
  });
}

bool has_fast_matmul(DType dtype) { return Recorder::instance().borrow().backend.has_fast_matmul(dtype, dtype); }

/// Takes the factors in the type that the device multiplies fastest, which is still finer than any code.
Tensor linear(const ops::JoinedWeights& weights, const Tensor& rows, const Tensor& bias) {
  static const bool are_shorts_fast = has_fast_matmul(DType::I16);
  static const bool is_bfloat16_fast = has_fast_matmul(DType::BF16);
  constexpr int64_t kManyRows = 32;
  const int64_t count = rows.elements() / rows.dim(-1);
  if (count == 1 && rows.dtype() != DType::F64) {
    // Rounding the weights to a half type would take longer than this product.
    const Tensor row = ops::widen(rows);
    const Tensor product =
        are_shorts_fast ? weights.multiply_rounded(row, bias) : ops::wide_linear(row, weights.unpack(), bias);
    return ops::cast(product, rows.dtype());
  }
  if (count < kManyRows || rows.dtype() != DType::F32 || !is_bfloat16_fast) return {};
  return ops::wide_linear(ops::cast(rows, DType::BF16), ops::cast(weights.unpack(), DType::BF16), bias);
}

at::Tensor dequantize(const at::Tensor& words, int64_t bits, int64_t outputs, int64_t inputs, at::ScalarType type) {
  return run_as("dequantize", words, [&] {
    const ops::JoinedWeights packed{{outputs, inputs}, static_cast<int>(bits), kBlock, read(words)};
    at::Tensor weight = wrap(ops::cast(packed.unpack(), to_dtype(type)));
    if (!has_variable(weight)) return weight;
    StorageVariable& variable = variable_of(weight.storage());
    variable.is_read_only = true;
    variable.linear = std::bind_front(linear, packed);
    return weight;
  });
}

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.def("quantize(Tensor weight, int bits) -> Tensor");
  library.def("dequantize(Tensor words, int bits, int outputs, int inputs, ScalarType dtype) -> Tensor");
}

TORCH_LIBRARY_IMPL(tenun, PrivateUse1, library) {
  library.impl("quantize", TORCH_FN(quantize));
  library.impl("dequantize", TORCH_FN(dequantize));
}

}  // namespace
}  // namespace tenun::bridge
