#include "ops/distributions.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/sorting.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

ValueType widened(const ValueType& type) { return {arithmetic_type(type.dtype), type.shape}; }

/// The logarithm of a gamma draw, which does not underflow, by Marsaglia and Tsang's method. Each of its trials
/// succeeds 19 times in 20, so that all eight fail, and the draw is the mode, less than once in 10^10.
Tensor log_gamma_draw(RandomStream stream, const Tensor& concentration) {
  const ValueType& type = concentration.type();
  const auto next = [&] {
    return std::exchange(stream, {stream.seed, stream.counter + static_cast<uint64_t>(concentration.elements())});
  };
  const Tensor is_small = concentration < constant(concentration, 1);
  const Tensor centre = where(is_small, concentration + 1, concentration) - 1.0 / 3;
  const Tensor width = 1.0 / sqrt(centre * 9);
  Tensor chosen = constant(centre, 0);
  for (int trial = 0; trial < kGammaDraws / 2; ++trial) {
    const Tensor normal = random_normal(next(), type, 0, 1);
    // NaN where the proposal is negative, which fails the test.
    const Tensor proposal = log1p(normal * width) * 3;
    const Tensor log_ratio = normal * normal * 0.5 + centre * (proposal - prim::unary(Op::Expm1, proposal));
    chosen = where(-random_exponential(next(), type, 1) < log_ratio, proposal, chosen);
  }
  const Tensor shrinking = random_exponential(next(), type, 1) / concentration;
  return log(centre) + chosen - where(is_small, shrinking, constant(centre, 0));
}

Tensor min_normal(const Tensor& like) {
  return constant(like,
                  like.dtype() == DType::F64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min());
}

}  // namespace

Tensor random_normal(const RandomStream& stream, const Shape& shape, const Tensor& mean, const Tensor& deviation) {
  const Tensor spread = widen(deviation);
  const UsageError failure("this value comes from an earlier normal with a negative standard deviation");
  const Tensor checked = require_all(spread, spread >= constant(spread, 0), std::make_exception_ptr(failure));
  const Tensor scaled = random_normal(stream, {spread.dtype(), shape}, 0, 1) * checked;
  return cast(widen(mean) + scaled, mean.dtype());
}

Tensor random_log_normal(const RandomStream& stream, const ValueType& type, double mean, double deviation) {
  return cast(exp(random_normal(stream, widened(type), mean, deviation)), type.dtype);
}

Tensor random_cauchy(const RandomStream& stream, const ValueType& type, double median, double width) {
  const Tensor slope = tan(random_uniform(stream, widened(type), -0.5, 0.5) * std::numbers::pi);
  const Tensor spread = slope * parameter(slope, width);
  return cast(spread + parameter(slope, median), type.dtype);
}

Tensor random_geometric(const RandomStream& stream, const ValueType& type, double probability) {
  const DType dtype = is_float(type.dtype) ? arithmetic_type(type.dtype) : DType::F64;
  return cast(round_with(Op::Ceil, random_exponential(stream, {dtype, type.shape}, -std::log1p(-probability))),
              type.dtype);
}

Tensor random_gamma(const RandomStream& stream, const Tensor& concentration) {
  const Tensor draw = exp(log_gamma_draw(stream, concentration));
  return maximum(draw, min_normal(draw));
}

Tensor random_dirichlet(const RandomStream& stream, const Tensor& concentration) {
  const Tensor shares = softmax(log_gamma_draw(stream, concentration), -1);
  const Tensor least = min_normal(shares);
  return clamp(shares, least,
               constant(shares, 1 - (shares.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                                                  : std::numeric_limits<float>::epsilon()) /
                                        2));
}

Tensor random_categories(const RandomStream& stream, const Tensor& weights, int64_t count, bool replaces) {
  const int last = weights.rank() - 1;
  const Tensor given = widen(weights);
  const Tensor zero = constant(given, 0);
  const Tensor greatest = reduce(Aggregate::Max, given, {last}, true);
  const UsageError failure(
      "this value comes from an earlier multinomial whose probabilities held an infinity, a NaN or a negative number, "
      "or were all zero");
  const Tensor is_valid = (given >= zero) & (greatest > zero) & (greatest < constant(given, INFINITY));
  const Tensor shares = require_all(given / greatest, is_valid, std::make_exception_ptr(failure));
  // Those that arrive first in a race of exponential times are a draw without replacement.
  if (!replaces) return top(shares / random_exponential(stream, shares.type(), 1), last, true, count).positions;
  // The second scan keeps rounding from giving a weight of zero any room.
  const Tensor totals = prim::scan(shares, last, Aggregate::Sum);
  const Tensor limits = prim::scan(where(shares > zero, totals, zero), last, Aggregate::Max);
  Shape shape = weights.shape();
  shape.back() = count;
  const Tensor draws = 1.0 - random_uniform(stream, {given.dtype(), std::move(shape)}, 0, 1);
  return search_sorted(limits, draws * slice(limits, last, weights.dim(last) - 1, 1), false);
}

}  // namespace tenun::ops
