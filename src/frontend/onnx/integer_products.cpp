#include "frontend/onnx/integer_products.h"

#include <algorithm>

#include "frontend/onnx/operators.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "record/graph_builder.h"
#include "record/recorder.h"

namespace tenun::onnx {
namespace {

using namespace ops;

bool is_byte(const Tensor& x) { return x.dtype() == DType::U8 || x.dtype() == DType::I8; }

/// Quantized values as the bytes that a dot instruction takes, with their zero point moved alike.
struct Bytes {
  Bytes(const Tensor& given, const Tensor& given_zero, DType dtype) : values(given), zero(given_zero) {
    if (zero && zero.dtype() != given.dtype()) throw UsageError("the zero point {} lacks the type of {}", zero, given);
    if (given.dtype() != dtype) {
      const auto moved = [&](const Tensor& x) {
        return binary(Op::Xor, prim::bitcast(x, dtype), prim::constant({dtype, 0x80}));
      };
      values = moved(values);
      zero = moved(zero ? zero : zeros(given.dtype(), {}));
    }
    const bool is_known = zero && GraphBuilder::is_constant(zero) && zero.elements() <= kMaxItems;
    if (is_known && std::ranges::all_of(read_numbers(zero), std::logical_not())) zero = {};
  }

  Tensor wide() const { return cast(values, DType::I32); }
  Tensor wide_zero() const { return cast(zero, DType::I32); }

  Tensor values;
  Tensor zero;  ///< Absent if it is known to be zero.
};

/// The type of the inputs that the device multiplies fast by weights of I8, if there is one.
std::optional<DType> fast_input_type() {
  static const std::optional<DType> type = []() -> std::optional<DType> {
    for (const DType each : {DType::U8, DType::I8}) {
      if (Recorder::instance().borrow().backend.has_fast_matmul(each, DType::I8)) return each;
    }
    return std::nullopt;
  }();
  return type;
}

/// Those of the first two inputs, if the first has one scale and the second one or one for each position along `dim`.
std::optional<std::array<Dequantized, 2>> codes_of(Call& call, int dim) {
  const Dequantized* a = call.values()[0].dequantized.get();
  const Dequantized* b = call.values()[1].dequantized.get();
  if (a == nullptr || b == nullptr || !is_byte(a->codes) || !is_byte(b->codes) || !fast_input_type())
    return std::nullopt;
  if (a->dim >= 0 || (b->dim >= 0 && b->dim != dim)) return std::nullopt;
  return std::array{*a, *b};
}

/// Past this many terms, a sum of products of centred bytes might not fit I32.
constexpr int64_t kMaxExactTerms = INT32_MAX / (255 * 255);

}  // namespace

Tensor along(const Tensor& given, const Tensor& x, int64_t dim) {
  if (!given) return given;
  if (given.elements() == 1) return reshape(given, {});
  Shape shape(x.rank() - normalize_dim("axis", dim, x.rank()), 1);
  shape[0] = x.shape()[x.rank() - shape.size()];
  expect_shape("quantization", "scale or zero point", given, {shape[0]});
  return reshape(given, std::move(shape));
}

Tensor by_row(const Tensor& given, const Tensor& matrix) {
  return given && given.rank() > 1 ? given : along(given, matrix, -2);
}

Tensor by_column(const Tensor& given, const Tensor& matrix) {
  return given && given.rank() > 1 ? given : along(given, matrix, -1);
}

Tensor integer_matmul(std::string_view name, const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero) {
  const Tensor rows_zero = by_row(a_zero, a);
  const Tensor columns_zero = by_column(b_zero, b);
  const auto varies = [](const Tensor& zero, int dim) { return zero && zero.rank() >= -dim && zero.dim(dim) != 1; };
  const bool are_matrices = a.rank() > 1 && b.rank() > 1 && is_byte(a) && is_byte(b);
  if (!are_matrices || varies(rows_zero, -1) || varies(columns_zero, -2)) {
    const Tensor left = centre(a, rows_zero);
    return matmul(name, left, centre(b, columns_zero));
  }
  const Bytes left(a, rows_zero, fast_input_type().value_or(DType::U8));
  const Bytes right(b, columns_zero, DType::I8);
  Tensor sums = matmul(name, left.wide(), right.wide());
  if (left.zero) sums = sums - left.wide_zero() * sum(right.wide(), {b.rank() - 2}, true);
  if (right.zero) sums = sums - right.wide_zero() * sum(centre(left.values, left.zero), {a.rank() - 1}, true);
  return sums;
}

Tensor integer_convolution(const Call& call, const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                           const Tensor& weight_zero) {
  const Tensor input_zero = x_zero ? reshape(x_zero, {}) : x_zero;
  const Tensor filters_zero = along(weight_zero, weight, 0);
  if (!is_byte(x) || !is_byte(weight) || call.integer("group", 1) != 1) {
    const Tensor centred = centre(x, input_zero);
    return convolve(call, centred, centre(weight, filters_zero), {});
  }
  const Bytes input(x, input_zero, fast_input_type().value_or(DType::U8));
  const Bytes filters(weight, filters_zero, DType::I8);
  const auto convolved = [&](const Tensor& taps) { return convolve_bytes(call, input.values, input.zero, taps); };
  Tensor sums = convolved(filters.wide());
  const auto by_filter = [&](const Tensor& each) { return along(flatten(each), sums, 1); };
  if (input.zero) {
    const Tensor totals = sum(centre(filters.values, filters.zero), dims_between(1, weight.rank()), false);
    sums = sums - input.wide_zero() * by_filter(totals);
  }
  if (!filters.zero) return sums;
  Shape one_filter = weight.shape();
  one_filter[0] = 1;
  return sums - by_filter(filters.wide_zero()) * convolved(prim::constant({DType::I32, 1}, one_filter));
}

Tensor matmul_of_codes(Call& call, bool transposes_a, bool transposes_b) {
  if (call[0].rank() < 2 || call[1].rank() < 2) return {};
  const auto codes = codes_of(call, call[1].rank() - (transposes_b ? 2 : 1));
  if (!codes || call[0].dim(transposes_a ? -2 : -1) > kMaxExactTerms) return {};
  const auto& [a, b] = *codes;
  const Tensor left = transposes_a ? transpose(a.codes, -2, -1) : a.codes;
  const Tensor right = transposes_b ? transpose(b.codes, -2, -1) : b.codes;
  const Tensor sums = integer_matmul(call.name(), left, a.zero, right, b.zero);
  return cast(sums, DType::F32) * (reshape(a.scale, {}) * by_column(b.scale, right));
}

Tensor convolution_of_codes(Call& call) {
  if (call[0].rank() < 3 || call[1].rank() < 3 || call.integer("group", 1) != 1) return {};
  const auto codes = codes_of(call, 0);
  if (!codes || call[1].elements() > kMaxExactTerms * call[1].dim(0)) return {};
  const auto& [x, weight] = *codes;
  const Tensor sums = integer_convolution(call, x.codes, x.zero, weight.codes, weight.zero);
  return cast(sums, DType::F32) * (reshape(x.scale, {}) * along(weight.scale, sums, 1));
}

}  // namespace tenun::onnx
