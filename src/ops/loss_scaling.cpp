#include "ops/loss_scaling.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

Tensor is_below_infinity(const Tensor& x) { return abs(x) < constant(x, HUGE_VAL); }

}  // namespace

Tensor unscale(std::vector<Tensor>& gradients, const Tensor& factor, Tensor found) {
  for (Tensor& gradient : gradients) {
    if (!is_float(gradient.dtype())) throw UsageError("cannot unscale {}", gradient);
    const Tensor wide = widen(gradient);
    const Tensor is_sound = reduce(Aggregate::Min, is_below_infinity(wide), row_major(wide.rank()), false);
    found = where(is_sound, found, constant(found, 1));
    gradient = cast(wide * cast(factor, wide.dtype()), gradient.dtype());
  }
  return found;
}

LossScale next_scale(const LossScale& last, const Tensor& found, double growth, double backoff, int64_t interval) {
  const auto& [scale, earlier] = last;
  const Tensor run = earlier + 1.0;
  const Tensor overflowed = unequal(found, constant(found, 0));
  const Tensor is_due = equal(run, prim::parameter(Scalar::from_integer(DType::I32, interval)));
  const Tensor grown = scale * parameter(scale, growth);
  return {where(overflowed, scale * parameter(scale, backoff), where(is_due & is_below_infinity(grown), grown, scale)),
          where(overflowed | is_due, constant(run, 0), run)};
}

}  // namespace tenun::ops
