#include "ops/grid_sampling.h"

#include <algorithm>

#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

using Outside = GridSampling::Outside;
constexpr double kCubicSlope = -0.75;

/// A function of the grid, and its derivative.
struct Dual {
  Tensor value;
  Tensor slope;
};

/// The elements that each point reads along one axis: [batch, 1, taps, points].
struct AxisTaps {
  Tensor positions;  ///< Whole floats, which may lie outside the input.
  Dual weights;
};

Dual bring_inside(Dual x, double size, const GridSampling& options) {
  if (options.outside == Outside::Zeros) return x;
  const double span = options.aligns_corners ? size - 1 : size;
  if (options.outside == Outside::Reflect && span > 0) {
    const double low = options.aligns_corners ? 0 : -0.5;
    const Tensor distance = x.value - low;
    const Tensor phase = binary(Op::Rem, abs(distance), constant(distance, 2 * span));
    const Tensor returns = phase >= constant(phase, span);
    x.value = where(returns, 2 * span - phase, phase) + low;
    x.slope = where(unequal(returns, distance < constant(distance, 0)), -x.slope, x.slope);
  }
  const Tensor first = constant(x.value, 0);
  const Tensor last = constant(x.value, size - 1);
  return {clamp(x.value, first, last), where((x.value > first) & (x.value < last), x.slope, first)};
}

Dual cubic(const Tensor& distance) {
  const Tensor is_near = distance <= constant(distance, 1);
  const Tensor near = (distance * (kCubicSlope + 2) - (kCubicSlope + 3)) * distance * distance + 1;
  const Tensor near_slope = (distance * (3 * (kCubicSlope + 2)) - 2 * (kCubicSlope + 3)) * distance;
  const Tensor far = (distance - 1) * (distance - 2) * (distance - 2) * kCubicSlope;
  const Tensor far_slope = (distance - 2) * (distance * 3 - 4) * kCubicSlope;
  return {where(is_near, near, far), where(is_near, near_slope, far_slope)};
}

AxisTaps taps_along(const Tensor& coordinate, double size, const GridSampling& options) {
  const double scale = (options.aligns_corners ? size - 1 : size) / 2;
  Dual x{(coordinate + 1) * scale - (options.aligns_corners ? 0 : 0.5), constant(coordinate, scale)};
  if (options.is_in_pixels) x = {coordinate, constant(coordinate, 1)};
  // The cubic filter brings each tap inside, and the others the point itself.
  if (options.filter != Filter::Cubic) x = bring_inside(x, size, options);
  if (options.filter == Filter::Nearest) {
    return {round_with(Op::Round, x.value), {constant(x.value, 1), constant(x.value, 0)}};
  }
  const int64_t side = options.filter == Filter::Cubic ? 2 : 1;
  const Tensor offset = cast(prim::iota(DType::I32, {2 * side, 1}), x.value.dtype()) - static_cast<double>(side - 1);
  const Tensor below = round_with(Op::Floor, x.value);
  const Tensor distance = abs(x.value - below - offset);
  const Tensor widening = where(offset > constant(offset, 0), -x.slope, x.slope);
  if (options.filter == Filter::Linear) return {below + offset, {1.0 - distance, -widening}};
  const Dual weight = cubic(distance);
  return {bring_inside({below + offset, x.slope}, size, options).value, {weight.value, weight.slope * widening}};
}

/// What each point reads along all axes together. Values are [batch, 1 or channels, taps of each axis..., points].
class Stencil {
 public:
  Stencil(const Tensor& input, const Tensor& grid, const GridSampling& options) : axes_(input.rank() - 2) {
    expect_float("grid_sample", "input", input);
    expect_float("grid_sample", "grid", grid);
    if (axes_ < 1 || grid.rank() != input.rank() || grid.dim(0) != input.dim(0) || grid.dim(-1) != axes_ ||
        std::count(input.shape().begin() + 2, input.shape().end(), 0) > 0) {
      throw UsageError("grid_sample: the grid {} does not fit the input {}, or that is empty", grid, input);
    }
    result_ = {input.dim(0), input.dim(1)};
    result_.insert(result_.end(), grid.shape().begin() + 1, grid.shape().end() - 1);
    const int64_t points = element_count({result_.begin() + 2, result_.end()});
    planes_ = flatten_from(widen(input), 2);
    const Tensor coordinates = reshape(widen(grid), {input.dim(0), 1, 1, points, axes_});
    Tensor place = zeros(planes_.dim(2) <= INT32_MAX ? DType::I32 : DType::I64, {});
    Tensor is_inside = prim::constant({DType::Bool, 1});
    for (int axis = 0; axis < axes_; ++axis) {
      const auto size = static_cast<double>(input.dim(axis + 2));
      const auto [positions, weights] = taps_along(select(coordinates, 4, axes_ - 1 - axis), size, options);
      Shape shape(axes_ + 3, 1);
      shape.front() = input.dim(0);
      shape[axis + 2] = positions.dim(2);
      shape.back() = points;
      const auto spread = [&](const Tensor& x) { return reshape(expand(x, positions.shape()), shape); };
      const Tensor extent = size_parameter(input.dim(axis + 2));
      place = place * cast(extent, place.dtype()) + spread(cast(positions, place.dtype()));
      is_inside =
          is_inside & spread((positions >= constant(positions, 0)) & (positions < cast(extent, positions.dtype())));
      weights_.push_back({spread(cast(weights.value, planes_.dtype())), spread(cast(weights.slope, planes_.dtype()))});
    }
    shape_ = place.shape();
    shape_[1] = input.dim(1);
    places_ = flatten_from(expand(where(is_inside, place, constant(place, -1)), shape_), 2);
  }

  const Shape& result() const { return result_; }
  std::vector<int> tap_dims() const { return dims_between(2, axes_ + 2); }

  /// The weights, or their derivative along the axis `varied`.
  Tensor weights(int varied = -1) const {
    Tensor product = constant(planes_, 1);
    for (int axis = 0; axis < axes_; ++axis) {
      product = product * (axis == varied ? weights_[axis].slope : weights_[axis].value);
    }
    return product;
  }

  Tensor read() const { return reshape(prim::gather(planes_, places_, 2), shape_); }

  /// The input's shape, with the sum of what each element's readers give.
  Tensor accumulate(const Tensor& shares) const {
    const Tensor none = zeros(planes_.dtype(), planes_.shape());
    return prim::scatter(none, places_, reshape(shares, places_.shape()), 2, Aggregate::Sum);
  }

  /// A value with the shape of the result, made to broadcast over the taps.
  Tensor over_taps(const Tensor& y) const {
    Shape shape = shape_;
    std::fill_n(shape.begin() + 2, axes_, 1);
    return reshape(y, std::move(shape));
  }

 private:
  int axes_;
  Shape result_;
  Shape shape_;
  Tensor planes_;
  Tensor places_;  ///< In the planes, or -1 outside them.
  std::vector<Dual> weights_;
};

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampling& options) {
  const Stencil stencil(input, grid, options);
  const Tensor weights = stencil.weights();
  return cast(reshape(sum(stencil.read() * weights, stencil.tap_dims(), false), stencil.result()), input.dtype());
}

GridGradients grid_sample_backward(const Tensor& gradient, const Tensor& input, const Tensor& grid,
                                   const GridSampling& options) {
  const Stencil stencil(input, grid, options);
  expect_type("grid_sample_backward", "gradient", gradient, {input.dtype(), stencil.result()});
  const Tensor dy = stencil.over_taps(widen(gradient));
  const Tensor dx = stencil.accumulate(stencil.weights() * dy);
  const Tensor per_tap = sum(stencil.read() * dy, {1}, true);
  std::vector<Tensor> slopes;
  for (int axis = input.rank() - 2; axis-- > 0;) {
    slopes.push_back(unsqueeze(sum(per_tap * stencil.weights(axis), stencil.tap_dims(), false), -1));
  }
  return {cast(reshape(dx, input.shape()), input.dtype()),
          cast(reshape(concatenate(slopes, -1), grid.shape()), grid.dtype())};
}

}  // namespace tenun::ops
