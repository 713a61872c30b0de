// Stockham's form of the fast Fourier transform, with a matmul for each factor of the length.
//
// Between two stages the data is [part, done, rest, batch...]: for each of `rest` interleaved subsequences, its
// transform of length `done`. A stage splits `rest` into [radix, rest / radix], and joins `radix` transforms into one:
//
//   out[k, l, m] = sum over r of exp(-+2 pi i r (k done + l) / (radix done)) in[l, r, m]
//
// The results come out in order, and the batch stays innermost, where it fills the vectors. A length with a large prime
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
  std::vector<int64_t> radices;
  while (length > 2 * kUsualRadix) {
    const double stages = std::ceil(std::log2(length) / std::log2(kUsualRadix));
    const auto misfit = [&](int64_t radix) { return std::abs(std::log2(radix) - std::log2(length) / stages); };
    int64_t best = 0;
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      if (length % radix == 0 && (best == 0 || misfit(radix) < misfit(best))) best = radix;
    }
    if (best == 0) return {};
    radices.push_back(best);
    length /= best;
  }
  if (length > 1 || radices.empty()) radices.push_back(length);
  return radices;
}

/// What is needed of a transform: its first bins, and either both parts or only the real one.
struct Needed {
  int64_t bins;
  int64_t parts = 2;
};

/// From `data`, [part, done, radix, rest, batch...], gives [part, needed k, done, rest, batch...].
Tensor run_stage(Tensor data, Direction direction, Needed needed) {
  const int64_t done = data.dim(1);
  const int64_t radix = data.dim(2);
  const int64_t period = done * radix;
  const DType step_type = period * radix < INT32_MAX / 16 ? DType::I32 : DType::I64;

  // With enough columns, each l has a matrix of its own. Otherwise the data is turned first, and all share one.
  const int64_t columns = element_count({data.shape().begin() + 3, data.shape().end()}).estimate();
  const int64_t matrices = columns >= 4 * radix ? done : 1;
  if (matrices != done) {
    Shape shape(data.rank() - 1, 1);
    shape[0] = done;
    shape[1] = radix;
    const Tensor steps = positions(step_type, shape, 0) * positions(step_type, shape, 1);
    data = stack_parts(unstack_parts(data) * roots_of_unity(data.dtype(), steps, period, direction));
  }

  // A complex factor w acts on the parts as the matrix [[re w, -im w], [im w, re w]].
  const Shape table{matrices, ceil_div(needed.bins, done), radix};
  const Tensor bin = positions(step_type, table, 1) * static_cast<double>(done) + positions(step_type, table, 0);
  const Complex root = roots_of_unity(data.dtype(), bin * positions(step_type, table, 2), period, direction);
  const Shape block{needed.parts, data.dim(0), 1, 1, 1};
  const Tensor row = positions(DType::I32, block, 0);
  const Tensor column = positions(DType::I32, block, 1);
  const Tensor matrix = where(equal(row, column), root.real, where(row < column, -root.imaginary, root.imaginary));

  Shape shape = data.shape();
  shape[0] = needed.parts;
  shape[1] = table[1];
  shape[2] = done;
  const int rank = data.rank();
  const auto index = [&](int number) { return index_map(number, rank + 2); };
  const Affine own_matrix = matrices == done ? index(2) : Affine{Sizes(rank + 2)};
  Contraction contraction{
      Aggregate::Sum,
      {data.dim(0), radix},
      {{index(0), index(rank), own_matrix, index(1), index(rank + 1)}, {index(rank), index(2), index(rank + 1)}}};
  for (int dim = 3; dim < rank; ++dim) contraction.maps[1].push_back(index(dim));
  return prim::contract(std::move(shape), std::move(contraction), matrix, data);
}

/// `x` cut, or padded with zeros, to `length` along its first dimension.
Complex with_length(const Complex& x, int64_t length) {
  Shape shape = x.shape();
  shape[0] = length;
  return each_part(x, [&](const Tensor& part) { return prim::pad(part, shape, Sizes(shape.size()), {x.dtype(), 0}); });
}

/// 0 .. count - 1, as it broadcasts along the first dimension of `x`.
Tensor leading_positions(const Complex& x, int64_t count) {
  Shape shape(x.shape().size(), 1);
  shape[0] = count;
  return prim::iota(DType::I64, shape);
}

Complex transform(const Complex& x, Direction direction, Needed needed);

/// As 2 n k = n^2 + k^2 - (k - n)^2, the transform is a convolution between two multiplications by a chirp.
Complex transform_by_convolution(const Complex& x, Direction direction, Needed needed) {
  const int64_t length = x.dim(0);
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length + needed.bins - 1)));
  const auto chirp = [&](const Tensor& n) {
    const Tensor steps = binary(Op::Rem, n * n, constant(n, 2 * static_cast<double>(length)));
    return roots_of_unity(x.dtype(), steps, 2 * length, direction);
  };
  const Tensor place = leading_positions(x, padded);
  const Tensor is_ahead = place < constant(place, static_cast<double>(needed.bins));
  const Tensor distance = where(is_ahead, place, static_cast<double>(padded) - place);
  const Complex filter = conjugate(chirp(distance)) / Complex{constant(x.real, static_cast<double>(padded))};
  const Complex signal = with_length(x * chirp(leading_positions(x, length)), padded);
  const Complex spectrum =
      transform(signal, Direction::Forward, {padded}) * transform(filter, Direction::Forward, {padded});
  return transform(spectrum, Direction::Inverse, {needed.bins}) * chirp(leading_positions(x, needed.bins));
}

/// Along the first dimension.
Complex transform(const Complex& x, Direction direction, Needed needed) {
  const int64_t length = x.dim(0);
  const std::vector<int64_t> radices = radices_of(length);
  if (radices.empty()) return transform_by_convolution(x, direction, needed);
  const auto before_batch = [&](Shape shape) {
    shape.insert(shape.end(), x.shape().begin() + 1, x.shape().end());
    return shape;
  };
  Tensor data = stack_parts(x);
  int64_t done = 1;
  for (const int64_t radix : radices) {
    const int64_t rest = length / done / radix;
    data = reshape(data, before_batch({data.dim(0), done, radix, rest}));
    done *= radix;
    data = run_stage(data, direction, rest == 1 ? needed : Needed{done});
  }
  data = reshape(data, before_batch({data.dim(0), data.dim(1) * data.dim(2)}));
  return unstack_parts(slice(data, 1, 0, needed.bins));
}

/// Moves the dimension `from` to the place `to`, and keeps the order of the others.
Complex move_dim(const Complex& x, int from, int to) {
  std::vector<int> order = row_major(x.shape().size());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return each_part(x, [&](const Tensor& part) { return permute(part, order); });
}

}  // namespace

Complex fourier(const Complex& x, int dim, Direction direction, int64_t bins) {
  expect_float(kName, "input", x.real);
  dim = normalize_dim(kName, dim, x.real.rank());
  if (bins < 1 || bins > x.dim(dim)) throw UsageError("{}: {} has nothing to transform", kName, x.real);
  return move_dim(transform(move_dim(x, dim, 0), direction, {bins}), 0, dim);
}

Tensor real_signal(const Complex& half, int dim, int64_t length) {
  expect_float(kName, "input", half.real);
  dim = normalize_dim(kName, dim, half.real.rank());
  if (length < 1) throw UsageError("{}: a signal cannot have the length {}", kName, length);
  // Each bin but the first and the middle stands for its mirror image too. Those two are real.
  const Complex bins = with_length(move_dim(half, dim, 0), length / 2 + 1);
  const Tensor bin = leading_positions(bins, bins.dim(0));
  const Tensor has_mirror = is_nonzero(bin) & (bin * 2 < constant(bin, static_cast<double>(length)));
  const Complex doubled = where(has_mirror, bins + bins, Complex{bins.real});
  const Complex signal = transform(with_length(doubled, length), Direction::Inverse, {length, 1});
  return move_dim({signal.real}, 0, dim).real;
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
