// Stockham's form of the fast Fourier transform, with a matmul for each factor of the length.
//
// Between two stages the data is [outer, remaining, part, columns]: what is left to do is a transform along
// `remaining`. A stage splits that into [radix, rest], and computes the lowest digit k of its bin:
//
//   out[m, k, column] = sum over r of exp(-+2 pi i k (r rest + m) / (radix rest)) in[r, m, column]
//
// k then joins the columns, so the results come out in order and no stage transposes. A length with a large prime
// factor becomes a convolution of a convenient length, by Bluestein's method.

#include "ops/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "ops/complex_functions.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "fourier";
constexpr double kTurn = 2 * std::numbers::pi;
/// A stage's arithmetic grows with its radix. Up to about this one, it takes less time than another pass over memory.
constexpr int64_t kUsualRadix = 32;
constexpr int64_t kLargestRadix = 256;
constexpr int64_t kVector = 16;

/// `exp(direction * 2 pi i * steps / period)`, for integers from 0 on. Quarter turns are taken out in integers, which
/// makes them exact and keeps the angle small.
Complex roots_of_unity(DType dtype, const Tensor& steps, int64_t period, Direction direction) {
  const auto whole = static_cast<double>(period);
  const Tensor quarters = (steps * 8 + whole) / (2 * whole);
  const Tensor angle = cast(steps * 4 - quarters * whole, dtype) * (kTurn / 4 / whole);
  const Complex near = polar(constant(angle, 1), angle);
  const auto has_bit = [&](double bit) { return is_nonzero(quarters & constant(quarters, bit)); };
  const Complex turned = where(has_bit(1), Complex{-near.imaginary, near.real}, near);
  const Complex root = where(has_bit(2), -turned, turned);
  return direction == Direction::Forward ? conjugate(root) : root;
}

/// Factors of about equal size whose product is `length`. None if it has a prime factor above kLargestRadix.
std::vector<int64_t> radices_of(int64_t length) {
  if (length <= kUsualRadix) return {length};
  std::vector<int64_t> radices;
  while (length > 1) {
    const double stages = std::ceil(std::log2(length) / std::log2(kUsualRadix));
    // The first radix is the width of the next stage's matmul, so it should fill vectors.
    const auto misfit = [&](int64_t radix) {
      const double waste = radices.empty() ? std::log2(round_up(radix, kVector)) - std::log2(radix) : 0;
      return std::abs(std::log2(radix) - std::log2(length) / stages) + 2 * waste;
    };
    int64_t best = 0;
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      if (length % radix == 0 && (best == 0 || misfit(radix) < misfit(best))) best = radix;
    }
    if (best == 0) return {};
    radices.push_back(best);
    length /= best;
  }
  return radices;
}

bool is_narrow(const Tensor& data) { return data.dim(-1).estimate() < kVector / 2; }

struct Stage {
  Direction direction;
  int64_t radix;
  int64_t rest;
  int64_t digits;  ///< The values of k that are needed.
  int64_t parts;   ///< 1 if only the real part of the result is.

  /// `exp(-+2 pi i k (r rest + m) / (radix rest))` as [m, 1, k, 1, r], for the first few m and r.
  Complex roots(DType dtype, int64_t offsets, int64_t terms) const {
    const DType integer = radix * radix * rest < INT32_MAX / 16 ? DType::I32 : DType::I64;
    const auto along = [&](int dim) { return positions(integer, {offsets, 1, digits, 1, terms}, dim); };
    return roots_of_unity(dtype, along(2) * (along(4) * static_cast<double>(rest) + along(0)), radix * rest, direction);
  }

  /// [m, part of the result, k, part of the data, r]. A factor w acts on the parts as [[re w, -im w], [im w, re w]].
  Tensor matrices(const Tensor& data, int64_t count) const {
    const Complex root = roots(data.dtype(), count, data.dim(1));
    const Shape block{parts, 1, data.dim(3), 1};
    const Tensor row = positions(DType::I32, block, 0);
    const Tensor column = positions(DType::I32, block, 2);
    return where(equal(row, column), root.real, where(row < column, -root.imaginary, root.imaginary));
  }

  /// From [outer, r, m, part, columns], gives [outer, m, part, k, columns]. Terms r that the data lacks are zeros.
  Tensor run(const Tensor& data) const {
    // With enough columns, each m has a matrix of its own. Otherwise all share the first, and the results are turned.
    const bool has_many_columns = !is_narrow(data) && (data.dim(0) * data.dim(4)).estimate() >= 4 * radix;
    const bool has_own_matrices = rest == 1 || has_many_columns;
    const Shape shape{data.dim(0), rest, parts, digits, data.dim(4)};
    Tensor sums = reshape(multiply(matrices(data, has_own_matrices ? rest : 1), data), shape);
    if (has_own_matrices) return sums;
    const auto [cosine, sine] = roots(data.dtype(), rest, 1);
    const Tensor sign = cast(prim::iota(DType::I32, {2, 1, 1}), data.dtype()) * 2 - 1;
    return sums * reshape(cosine, {rest, 1, digits, 1}) + flip(sums, 2) * sign * reshape(sine, {rest, 1, digits, 1});
  }

  /// Vectors run along a dimension that is all of its operand's own. So parts and digits are one dimension where the
  /// columns are too few for a vector, and two otherwise.
  Tensor multiply(const Tensor& table, const Tensor& data) const {
    const int64_t halves = is_narrow(data) || parts * digits % 2 != 0 ? 1 : 2;
    const Shape shape{table.dim(0), halves, parts * digits / halves, table.dim(3), table.dim(4)};
    const auto index = [](int number) { return index_map(number, 7); };
    const Affine matrix = shape[0] == rest ? index(1) : Affine{Sizes(7)};
    Contraction contraction{
        Aggregate::Sum,
        {data.dim(3), data.dim(1)},
        {{matrix, index(2), index(3), index(5), index(6)}, {index(0), index(6), index(1), index(5), index(4)}}};
    const Shape result{data.dim(0), rest, shape[1], shape[2], data.dim(4)};
    return prim::contract(result, std::move(contraction), reshape(table, shape), data);
  }
};

/// `x` cut, or padded with zeros, to `length` along `dim`.
Tensor with_length(const Tensor& x, int dim, int64_t length) {
  Shape shape = x.shape();
  shape[dim] = length;
  return prim::pad(x, std::move(shape), Sizes(x.rank()), {x.dtype(), 0});
}

/// A transform of signals that are [outer, position, inner], and are padded with zeros to the `length`.
struct Transform {
  Direction direction;
  int64_t length;
  int64_t bins = length;  ///< Only the first ones are needed,
  int64_t parts = 2;      ///< and perhaps only their real parts.

  Complex of(const Complex& x) const {
    const std::vector<int64_t> radices = radices_of(length);
    if (radices.empty()) return by_convolution(x);
    const Size outer = x.dim(0);
    Tensor data = permute(stack_parts(x), {1, 2, 0, 3});
    int64_t done = 1;
    for (const int64_t radix : radices) {
      const int64_t rest = length / done / radix;
      const int64_t terms = ceil_div(data.dim(1), rest);
      const Stage stage{direction, radix, rest, rest == 1 ? ceil_div(bins, done) : radix, rest == 1 ? parts : 2};
      data = stage.run(reshape(with_length(data, 1, terms * rest), {outer, terms, rest, data.dim(2), data.dim(3)}));
      data = flatten_from(data, 3);
      done *= stage.digits;
    }
    data = slice(reshape(data, {outer, parts, done, x.dim(2)}), 2, 0, bins);
    return unstack_parts(transpose(data, 0, 1));
  }

  /// As 2 n k = n^2 + k^2 - (k - n)^2, the transform is a convolution between two multiplications by a chirp.
  Complex by_convolution(const Complex& x) const {
    const int64_t least = int64_t{x.dim(1)} + bins - 1;
    const int64_t padded = round_up(least, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)) + 7) / 8);
    const auto up_to = [](Size count) { return prim::iota(DType::I64, {1, count, 1}); };
    const auto chirp = [&](const Tensor& n) {
      const Tensor steps = binary(Op::Rem, n * n, constant(n, 2 * static_cast<double>(length)));
      return roots_of_unity(x.dtype(), steps, 2 * length, direction);
    };
    const Tensor place = up_to(padded);
    const Tensor is_ahead = place < constant(place, static_cast<double>(bins));
    const Tensor distance = where(is_ahead, place, static_cast<double>(padded) - place);
    const Complex filter = conjugate(chirp(distance)) / Complex{constant(x.real, static_cast<double>(padded))};
    const Transform forward{Direction::Forward, padded};
    const Complex spectrum = forward.of(x * chirp(up_to(x.dim(1))));
    return Transform{Direction::Inverse, padded, bins}.of(spectrum * forward.of(filter)) * chirp(up_to(bins));
  }

  Complex along(const Complex& x, int dim) const {
    Shape shape = x.shape();
    const auto middle = shape.begin() + dim;
    const Shape signals{element_count({shape.begin(), middle}), *middle, element_count({middle + 1, shape.end()})};
    *middle = bins;
    if (x.real.elements() == 0) return with_imaginary({zeros(x.dtype(), shape)});
    const Complex result = of(each_part(x, [&](const Tensor& part) { return reshape(part, signals); }));
    return each_part(result, [&](const Tensor& part) { return reshape(part, shape); });
  }
};

}  // namespace

Complex fourier(const Complex& x, int dim, Direction direction, int64_t bins) {
  expect_float(kName, "input", x.real);
  dim = normalize_dim(kName, dim, x.real.rank());
  if (bins < 1 || bins > x.dim(dim)) throw UsageError("{}: {} has nothing to transform", kName, x.real);
  return Transform{direction, x.dim(dim), bins}.along(x, dim);
}

Tensor real_signal(const Complex& half, int dim, int64_t length) {
  expect_float(kName, "input", half.real);
  dim = normalize_dim(kName, dim, half.real.rank());
  if (length < 1) throw UsageError("{}: a signal cannot have the length {}", kName, length);
  // Each bin but the first and the middle stands for its mirror image too. Those two are real.
  const Complex bins = each_part(half, [&](const Tensor& part) { return with_length(part, dim, length / 2 + 1); });
  Shape shape(half.real.rank() - dim, 1);
  shape[0] = bins.dim(dim);
  const Tensor bin = prim::iota(DType::I64, shape);
  const Tensor has_mirror = is_nonzero(bin) & (bin * 2 < constant(bin, static_cast<double>(length)));
  const Complex doubled = where(has_mirror, bins + bins, Complex{bins.real});
  return Transform{Direction::Inverse, length, length, 1}.along(doubled, dim).real;
}

Tensor cosine_window(DType dtype, int64_t count, int64_t period, std::span<const double> coefficients) {
  const Tensor position = cast(prim::iota(DType::I64, {count}), dtype == DType::F64 ? dtype : DType::F32);
  Tensor total = zeros(position.dtype(), {count});
  for (double order = 0; const double coefficient : coefficients) {
    total = total + prim::unary(Op::Cos, position * (kTurn * order++ / static_cast<double>(period))) * coefficient;
  }
  return cast(total, dtype);
}

}  // namespace tenun::ops
