#include "ops/packed_weights.h"

#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/quantization.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun::ops {
namespace {

constexpr int64_t kPanel = 64;
constexpr int kWordBits = 32;
/// A word of joined weights holds the scales of two outputs, which are half a panel apart.
constexpr int64_t kScaleWords = kPanel / 2;
constexpr int kHalfBits = 16;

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

// These functions run for each layer and token, so they record few nodes, of no more than four dimensions. A *record*
// is one block of one panel. Codes and all that is combined with them are [records, words, codes of a word, outputs].

/// For each code, how far it lies below the top of its word. As mere positions, these become constants where a loop is
/// unrolled.
Tensor distances_to_top(int bits, const Shape& codes) {
  const Tensor by_pair =
      prim::view(prim::iota(DType::I32, {kWordBits}), {codes[0] * codes[1], codes[2] / 2, 2, codes[3]},
                 {0, -bits, -kHalfBits, 0}, kWordBits - bits);
  return reshape(by_pair, codes);
}

Shape shape_of_codes(const Shape& matrix, int bits, int64_t block) {
  check_format(bits, block);
  const int64_t each = kWordBits / bits;
  return {ceil_div(matrix[0], kPanel) * ceil_div(matrix[1], block), block / each, each, kPanel};
}

/// The codes as F32, from a vector whose records lie `stride` words apart.
Tensor read_codes(const Tensor& words, const Shape& codes, int bits, int64_t stride) {
  expect_type("unpack", "packed weights", words, {DType::I32, {codes[0] * stride}});
  // A code goes to the top of the word, and comes down with its sign.
  const Tensor raised =
      binary(Op::Shl, prim::view(words, codes, {stride, kPanel, 0, 1}), distances_to_top(bits, codes));
  return cast(binary(Op::Shr, raised, constant(raised, kWordBits - bits)), DType::F32);
}

/// Elements that are arranged as codes are, as the matrix of this shape.
Tensor as_matrix(const Tensor& elements, const Shape& shape, int64_t block) {
  const Size panels = ceil_div(shape[0], kPanel);
  const Size blocks = ceil_div(shape[1], block);
  const Tensor by_row =
      prim::view(elements, {panels, kPanel, blocks, block}, {blocks * block * kPanel, 1, block * kPanel, kPanel});
  return prim::view(by_row, shape, {blocks * block, 1});
}

/// The codes of joined weights, and the scale of each.
std::pair<Tensor, Tensor> codes_and_scales(const JoinedWeights& weights) {
  const auto& [matrix, bits, block, joined] = weights;
  const Shape shape = shape_of_codes(matrix, bits, block);
  const int64_t code_words = shape[1] * kPanel;
  const Tensor codes = read_codes(joined, shape, bits, code_words + kScaleWords);
  // The scales are broadcast before they are unpacked, or fusion would store them. A BF16 is the upper half of an F32.
  const Shape by_half = {shape[0], block, 2, kScaleWords};
  const Tensor pairs = prim::view(joined, by_half, {code_words + kScaleWords, 0, 0, 1}, code_words);
  const Tensor distances = prim::view(prim::iota(DType::I32, {kWordBits}), by_half, {0, 0, -kHalfBits, 0}, kHalfBits);
  const Tensor upper = binary(Op::Shl, pairs, distances) & constant(pairs, -(1 << kHalfBits));
  return {codes, reshape(prim::bitcast(upper, DType::F32), shape)};
}

/// For each row of F32, the power of two by which its greatest magnitude just fills an I16. NaN if that is not finite.
Tensor scales_for_shorts(const Tensor& x) {
  constexpr double kExponentMask = 0x7F800000;
  const Tensor greatest = reduce(Aggregate::Max, abs(x), {1}, true);
  const Tensor bits = prim::bitcast(greatest, DType::I32);
  const Tensor binade = prim::bitcast(bits & constant(bits, kExponentMask), DType::F32);
  return binade * 0x1p-14 + greatest * 0.0;
}

/// Rounds the row, of F32, to I16, and moves the scales of its blocks to the weights.
Tensor linear_of_shorts(const JoinedWeights& weights, const Tensor& row, const Tensor& bias) {
  const int64_t block = weights.block;
  const Size blocks = ceil_div(weights.shape[1], block);
  const Size inputs = blocks * block;
  const Tensor x = reshape(inputs == row.dim(1) ? row : padded(row, 1, inputs), {blocks, block});
  const Tensor row_scales = scales_for_shorts(x);
  const Tensor steps = minimum(round_with(Op::Round, x / row_scales), constant(x, INT16_MAX));
  const Tensor shorts = flatten(cast(steps, DType::I16));
  const auto [codes, scales] = codes_and_scales(weights);
  const Tensor by_record = prim::view(row_scales, {codes.dim(0) / blocks, blocks, block * kPanel}, {0, 1, 0});
  const Tensor scaled = codes * (scales * reshape(by_record, codes.shape()));
  return wide_linear(cast(shorts, DType::F32), as_matrix(scaled, {weights.shape[0], inputs}, block), bias);
}

bool has_fast_matmul(DType dtype) { return Recorder::instance().borrow().backend.has_fast_matmul(dtype, dtype); }

}  // namespace

PackedWeights PackedWeights::pack(const Tensor& codes, const Tensor& scales, const Tensor& zeros, int bits,
                                  int64_t block) {
  check_format(bits, block);
  const int64_t each = kWordBits / bits;
  const Size inputs = round_up(codes.dim(1), block);
  const Tensor by_word = reshape(padded(codes, codes.dim(0), inputs), {codes.dim(0), inputs / each, each});
  const Tensor lowest_bits = (kWordBits - bits) - flatten(distances_to_top(bits, {1, 1, each, 1}));
  const Tensor fields = binary(Op::Shl, by_word & constant(codes, (1 << bits) - 1), lowest_bits);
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
  const Shape all = shape_of_codes(shape, bits, block);
  const auto by_record = [&](std::string_view role, const Tensor& part) {
    expect_shape("unpack", role, part, {all[0] * kPanel});
    return cast(reshape(part, {all[0], 1, 1, kPanel}), DType::F32);
  };
  Tensor codes = read_codes(words, all, bits, all[1] * kPanel);
  if (zeros) codes = codes - by_record("zeros", zeros);
  return as_matrix(codes * by_record("scales", scales), shape, block);
}

Tensor PackedWeights::join() const {
  const Size records = scales.elements() / kPanel;
  const Tensor halves = reshape(cast(prim::bitcast(scales, DType::U16), DType::I32), {records, 2, kScaleWords});
  const Tensor distances = reshape(prim::iota(DType::I32, {2}) * kHalfBits, {2, 1});
  const Tensor pairs = sum(binary(Op::Shl, halves, distances), {1}, false);
  return flatten(concatenate({reshape(words, {records, block * bits / kWordBits * kPanel}), pairs}, 1));
}

Tensor JoinedWeights::unpack() const {
  const auto [codes, scales] = codes_and_scales(*this);
  return as_matrix(codes * scales, shape, block);
}

Tensor JoinedWeights::linear(const Tensor& rows, const Tensor& bias) const {
  static const bool are_shorts_fast = has_fast_matmul(DType::I16);
  static const bool is_bfloat16_fast = has_fast_matmul(DType::BF16);
  constexpr int64_t kManyRows = 32;
  const DType dtype = rows.dtype();
  if (rows.dim(0) == 1 && dtype != DType::F64) {
    // Rounding the weights to a half type would take longer than this product.
    const Tensor row = widen(rows);
    return cast(are_shorts_fast ? linear_of_shorts(*this, row, bias) : wide_linear(row, unpack(), bias), dtype);
  }
  const DType factors = dtype == DType::F32 && rows.dim(0) >= kManyRows && is_bfloat16_fast ? DType::BF16 : dtype;
  return cast(wide_linear(cast(rows, factors), cast(unpack(), factors), bias), dtype);
}

}  // namespace tenun::ops
