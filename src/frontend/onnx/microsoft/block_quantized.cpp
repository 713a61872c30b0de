// Weights of a few bits, with a scale for each block of them.

#include "frontend/onnx/operators.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/packed_weights.h"
#include "record/graph_builder.h"

namespace tenun::onnx {
namespace {

using namespace ops;

int64_t size_of_attribute(const Call& call, std::string_view attribute,
                          std::optional<int64_t> fallback = std::nullopt) {
  const int64_t size = call.integer(attribute, fallback);
  if (size < 1 || size > INT32_MAX) Call::refuse(attribute, std::to_string(size));
  return size;
}

int bits_of(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) Call::refuse("bits", std::to_string(bits));
  return static_cast<int>(bits);
}

/// An input of any shape that has these rows one after the other.
Tensor as_rows(const Call& call, size_t input, Size rows, Size columns) {
  if (call[input].elements() != rows * columns)
    throw UsageError("input {} is {}, but must have {} rows of {}", input, call[input], rows, columns);
  return reshape(call[input], {rows, columns});
}

Tensor multiply_by_codes(Call& call) {
  if (call.flag("weight_prepacked")) Call::refuse("weight_prepacked", std::to_string(call.integer("weight_prepacked")));
  const int64_t depth = size_of_attribute(call, "K");
  const int64_t columns = size_of_attribute(call, "N");
  const int64_t block = size_of_attribute(call, "block_size");
  const int64_t blocks = ceil_div(depth, block);
  const int bits = bits_of(call);
  // Packed codes have a sign, and these have none.
  const auto centred = [&](const Tensor& x, DType dtype) { return cast(x, dtype) - (1 << (bits - 1)); };
  const Tensor codes =
      centred(unpack_bits(as_rows(call, 1, columns, blocks * ceil_div(block * bits, 8)), bits, depth), DType::I32);
  const Tensor scales = as_rows(call, 2, columns, blocks);
  Tensor zeros;
  if (call.has(3) && is_float(call[3].dtype())) {
    zeros = centred(as_rows(call, 3, columns, blocks), DType::F32);
  } else if (call.has(3)) {
    const Tensor bytes = as_rows(call, 3, columns, ceil_div(blocks * bits, 8));
    zeros = cast(centred(unpack_bits(bytes, bits, blocks), DType::I32), DType::I8);
  }
  Tensor weight;
  if (call.has(4)) {
    // Each input names its own block.
    const auto by_input = [&](const Tensor& x) { return take(call.name(), cast(x, DType::F32), 1, call.ranked(4, 1)); };
    weight = (zeros ? cast(codes, DType::F32) - by_input(zeros) : cast(codes, DType::F32)) * by_input(scales);
  } else {
    weight = PackedWeights::pack(codes, scales, zeros, bits, block).unpack();
  }
  const Tensor y = matmul(call.name(), call[0], transpose(weight, 0, 1));
  return call.has(5) ? y + call[5] : y;
}

Values gather_codes(Call& call) {
  const int rank = call[0].rank();
  const int axis = normalize_dim("gather_axis", call.integer("gather_axis", 0), rank);
  const int blocked = normalize_dim("quantize_axis", call.integer("quantize_axis", 1), rank);
  const bool is_packed = !call.element(0).narrow;
  const int bits = is_packed ? bits_of(call) : 8;
  if (is_packed && (axis != 0 || blocked != rank - 1 || rank < 2))
    throw UsageError("it takes bytes only by their first axis, with blocks along their last");
  const Size length = call[0].dim(blocked) * (8 / bits);
  const int64_t stated = call.integer("block_size", 128);
  if (stated < 0) Call::refuse("block_size", std::to_string(stated));
  const int64_t block = std::max<int64_t>(stated == 0 ? length : std::min<Size>(stated, length), 1);
  Shape blocks = call[0].shape();
  blocks[blocked] = ceil_div(length, block);
  expect_shape(call.name(), "scale", call[2], blocks);

  const Size rows = call[0].dim(axis);
  const Tensor given = cast(check_indices(call.name(), call[1], -rows, rows), DType::I64);
  const Tensor indices = where(given < constant(given, 0), given + size_constant(given, rows), given);
  const auto taken = [&](const Tensor& x, Size count, int64_t step) {
    const Tensor part = take_unchecked(x, axis, step == 1 ? indices : indices / size_constant(indices, step));
    return is_packed && !is_float(x.dtype()) ? unpack_bits(part, bits, count) : part;
  };
  const auto by_element = [&](const Tensor& by_block) {
    if (axis == blocked) return taken(by_block, 0, block);
    return repeat_blocks(taken(by_block, blocks[blocked], 1), blocked + (blocked > axis ? indices.rank() - 1 : 0),
                         block, length);
  };
  Tensor zero = is_packed ? prim::constant({DType::U8, 1U << (bits - 1)}) : Tensor();
  if (call.has(3)) zero = by_element(call.ranked(3, rank));
  const Tensor scale = widen(by_element(call[2]));
  return {result_as(cast(centre(taken(call[0], length, 1), zero), scale.dtype()) * scale, call[2].dtype())};
}

/// The two codes of bitsandbytes, as shares of a block's largest magnitude.
constexpr std::array<float, 16> kFloat4 = {0,     1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5,  1.0F / 6,  0.25,
                                           -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5, -1.0F / 6, -0.25};
constexpr std::array<float, 16> kNormalFloat4 = {
    -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,   1};

/// Blocks run on across the rows, and the first of a byte's two codes has its high bits.
Tensor multiply_by_table(Call& call) {
  const int64_t kind = call.integer("quant_type");
  if (kind != 0 && kind != 1) Call::refuse("quant_type", std::to_string(kind));
  const Shape shape{size_of_attribute(call, "N"), size_of_attribute(call, "K")};
  const int64_t count = element_count(shape);
  const int64_t block = size_of_attribute(call, "block_size");
  const Tensor pairs = flip(unpack_bits(as_rows(call, 1, ceil_div(count, 2), 1), 4, 2), 1);
  const Tensor table =
      GraphBuilder::upload({DType::F32, {16}}, std::as_bytes(std::span(kind == 0 ? kFloat4 : kNormalFloat4)));
  const Tensor shares = take_unchecked(table, 0, cast(slice(flatten(pairs), 0, 0, count), DType::I32));
  const Tensor largest = repeat_blocks(flatten(as_rows(call, 2, ceil_div(count, block), 1)), 0, block, count);
  const Tensor weight = reshape(shares * largest, shape);
  return matmul(call.name(), call[0], call.flag("transB", true) ? transpose(weight, 0, 1) : weight);
}

constexpr Operator kOperators[] = {
    // The level of accuracy is the least that a runtime may give.
    {"MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked", multiply_by_codes},
    {"GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis", gather_codes, Types::Any},
    {"MatMulBnb4", 3, "K N block_size quant_type training_mode transB", multiply_by_table},
};

}  // namespace

Operators microsoft::block_quantized_operators() { return kOperators; }

}  // namespace tenun::onnx
