#include "ops/packed_weights.h"

#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/quantization.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr int64_t kPanel = 64;
constexpr int kWordBits = 32;

void check_format(int bits, int64_t block) {
  if (bits != 2 && bits != 4 && bits != 8) throw UsageError("weights cannot have {} bits, but only 2, 4 or 8", bits);
  if (block < 1 || block * bits % kWordBits != 0)
    throw UsageError("a block of {} codes of {} bits does not fill words of {}", block, bits, kWordBits);
}

Tensor padded(const Tensor& matrix, Size rows, Size columns) {
  return prim::pad(matrix, {rows, columns}, Sizes(2), {matrix.dtype(), 0});
}

/// A copy, so that it lies in memory in this order.
Tensor in_panels(const Tensor& matrix) {
  const Size panels = ceil_div(matrix.dim(0), kPanel);
  const Tensor whole = padded(matrix, panels * kPanel, matrix.dim(1));
  const Tensor flat = flatten(transpose(reshape(whole, {panels, kPanel, matrix.dim(1)}), 1, 2));
  return prim::contract(flat.shape(), {Aggregate::Sum, {}, {{index_map(0, 1)}}}, flat);
}

}  // namespace

PackedWeights PackedWeights::pack(const Tensor& codes, const Tensor& scales, const Tensor& zeros, int bits,
                                  int64_t block) {
  check_format(bits, block);
  const int64_t each = kWordBits / bits;
  const Size inputs = round_up(codes.dim(1), block);
  const Tensor by_word = reshape(padded(codes, codes.dim(0), inputs), {codes.dim(0), inputs / each, each});
  const Tensor fields =
      binary(Op::Shl, by_word & constant(codes, (1 << bits) - 1), prim::iota(DType::I32, {each}) * bits);
  return {codes.shape(),
          bits,
          block,
          in_panels(sum(fields, {2}, false)),
          in_panels(scales),
          zeros ? in_panels(zeros) : zeros};
}

PackedWeights PackedWeights::quantize(const Tensor& weight, int bits, int64_t block) {
  check_format(bits, block);
  expect_float("quantize", "weight", weight);
  if (weight.rank() != 2) throw UsageError("quantize: {} is no matrix", weight);
  const Size outputs = weight.dim(0);
  const Size blocks = ceil_div(weight.dim(1), block);
  const Tensor x = reshape(padded(cast(weight, DType::F32), outputs, blocks * block), {outputs, blocks, block});
  const Tensor least = reduce(Aggregate::Min, x, {2}, true);
  const Tensor most = reduce(Aggregate::Max, x, {2}, true);
  const double lowest = -(1 << (bits - 1));
  const Tensor scales = cast(where(most > -least, most, least) / lowest, DType::BF16);
  const Tensor steps = where(is_equal_to(widen(scales), 0), constant(x, 0), x / widen(scales));
  const Tensor codes = flatten_from(round_saturating(steps, {}, DType::I32, lowest, -lowest - 1), 1);
  return pack(slice(codes, 1, 0, weight.dim(1)), flatten_from(scales, 1), {}, bits, block);
}

Tensor PackedWeights::unpack() const {
  check_format(bits, block);
  const int64_t each = kWordBits / bits;
  const Size panels = ceil_div(shape[0], kPanel);
  const Size blocks = ceil_div(shape[1], block);
  const auto by_block = [&](std::string_view role, const Tensor& part, int64_t count) {
    expect_shape("unpack", role, part, {panels * blocks * count * kPanel});
    return reshape(part, {panels, blocks, count, 1, kPanel});
  };
  // A code goes to the top of the word, and comes down with its sign.
  // As mere positions, the distances become constants where a loop is unrolled.
  const Tensor distances = prim::view(prim::iota(DType::I32, {kWordBits}), {each, 1}, {-bits, 0}, kWordBits - bits);
  const Tensor raised = binary(Op::Shl, by_block("codes", words, block / each), distances);
  Tensor codes = cast(binary(Op::Shr, raised, constant(raised, kWordBits - bits)), DType::F32);
  if (zeros) codes = codes - cast(by_block("zeros", zeros, 1), DType::F32);
  const Tensor whole = permute(codes * cast(by_block("scales", scales, 1), DType::F32), {0, 4, 1, 2, 3});
  return slice(slice(reshape(whole, {panels * kPanel, blocks * block}), 0, 0, shape[0]), 1, 0, shape[1]);
}

}  // namespace tenun::ops
