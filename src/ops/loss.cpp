#include "ops/loss.h"

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

// PyTorch's guards against the poles of the binary cross entropy.
constexpr double kMinLogarithm = -100;
constexpr double kMinVariance = 1e-12F;

Tensor total(const Tensor& x) { return sum(x, row_major(x.rank()), false); }

/// The targets of a likelihood, each with the class dimension at size 1.
struct Targets {
  int axis;
  Tensor classes;
  Tensor counted;
  Tensor weights;  ///< Zero where a target does not count.
};

Targets targets_of(const Likelihood& arguments) {
  constexpr std::string_view kName = "nll_loss";
  const auto& [input, target, weight, reduction, ignored] = arguments;
  expect_float(kName, "input", input);
  if (input.rank() == 0) throw UsageError("{}: the input {} must be [batch, classes, ...] or [classes]", kName, input);
  const int axis = input.rank() > 1 ? 1 : 0;
  const Size count = input.dim(axis);
  Shape shape = input.shape();
  shape.erase(shape.begin() + axis);
  if (axis > 0 || target.shape() != Shape{1}) expect_shape(kName, "target", target, shape);
  if (target.dtype() != DType::U8) expect_dtype(kName, "target", target, DType::I64);
  expect_type(kName, "weight", weight, {input.dtype(), {count}});

  shape.insert(shape.begin() + axis, 1);
  const Tensor classes = reshape(check_indices(kName, cast(target, DType::I64), 0, count, ignored), shape);
  const Tensor counted = unequal(classes, prim::parameter(Scalar::from_integer(DType::I64, ignored)));
  const DType wide = arithmetic_type(input.dtype());
  if (!weight) return {axis, classes, counted, cast(counted, wide)};
  const Tensor weights = prim::gather(widen(weight), reshape(classes, {classes.elements()}), 0);
  return {axis, classes, counted, where(counted, reshape(weights, shape), zeros(wide, {}))};
}

Shape loss_shape(const Likelihood& arguments) {
  return arguments.reduction == Reduction::None && arguments.input.rank() > 1 ? arguments.target.shape() : Shape{};
}

/// The wide `input - target`.
Tensor error_of(std::string_view name, const Comparison& arguments) {
  expect_float(name, "input", arguments.input);
  expect_dtype(name, "target", arguments.target, arguments.input.dtype());
  return widen(arguments.input) - widen(arguments.target);
}

Tensor reduced(const Tensor& losses, const Comparison& arguments) {
  Tensor result = arguments.reduction == Reduction::None ? losses : total(losses);
  if (arguments.reduction == Reduction::Mean) result = result / static_cast<double>(losses.elements());
  return cast(result, arguments.input.dtype());
}

/// The input's gradient, from the derivative of each element's loss.
Tensor chained(const Tensor& gradient, const Tensor& slopes, const Comparison& arguments) {
  Tensor dy = cast(gradient, slopes.dtype());
  if (arguments.reduction == Reduction::Mean) dy = dy / static_cast<double>(slopes.elements());
  return cast(slopes * dy, arguments.input.dtype());
}

void check_probabilities(const Comparison& arguments, const Tensor& weight) {
  constexpr std::string_view kName = "binary_cross_entropy";
  expect_float(kName, "input", arguments.input);
  expect_type(kName, "target", arguments.target, arguments.input.type());
  if (weight && broadcast_shape(kName, weight.shape(), arguments.input.shape()) != arguments.input.shape()) {
    throw UsageError("{}: the weight {} does not broadcast to the input {}", kName, weight, arguments.input);
  }
}

Tensor require_probabilities(const Tensor& result, const Comparison& arguments) {
  const Tensor x = widen(arguments.input);
  const Tensor y = widen(arguments.target);
  const UsageError failure(
      "binary_cross_entropy: all elements of the input {} and the target should be between 0 and 1. For raw scores, "
      "use binary_cross_entropy_with_logits.",
      arguments.input);
  return require_all(result, (minimum(x, y) >= constant(x, 0)) & (maximum(x, y) <= constant(x, 1)),
                     std::make_exception_ptr(failure));
}

}  // namespace

LikelihoodLoss nll_loss(const Likelihood& arguments) {
  const DType dtype = arguments.input.dtype();
  const auto [axis, classes, counted, weights] = targets_of(arguments);
  const Tensor chosen = prim::gather(widen(arguments.input), classes, axis);
  const Tensor losses = where(counted, -chosen * weights, constant(chosen, 0));
  if (Shape shape = loss_shape(arguments); !shape.empty()) {
    return {reshape(cast(losses, dtype), std::move(shape)), zeros(dtype, {})};
  }
  const Tensor weight = total(weights);
  const Tensor loss = total(losses);
  return {cast(arguments.reduction == Reduction::Mean ? loss / weight : loss, dtype), cast(weight, dtype)};
}

Tensor nll_loss_backward(const Tensor& gradient, const Likelihood& arguments, const Tensor& total_weight) {
  const ValueType& input = arguments.input.type();
  const auto [axis, classes, counted, weights] = targets_of(arguments);
  expect_type("nll_loss_backward", "gradient", gradient, {input.dtype, loss_shape(arguments)});
  Tensor dy = widen(gradient.rank() > 0 ? reshape(gradient, classes.shape()) : gradient);
  if (arguments.reduction == Reduction::Mean) dy = dy / widen(total_weight);
  const Tensor zero = constant(dy, 0);
  const DType index = input.shape[axis] <= INT32_MAX ? DType::I32 : DType::I64;
  const Tensor is_target = equal(positions(index, input.shape, axis), cast(classes, index));
  return cast(where(is_target, where(counted, -dy * weights, zero), zero), input.dtype);
}

Tensor mse_loss(const Comparison& arguments) {
  const Tensor error = error_of("mse_loss", arguments);
  return reduced(error * error, arguments);
}

Tensor mse_loss_backward(const Tensor& gradient, const Comparison& arguments) {
  return chained(gradient, error_of("mse_loss_backward", arguments) * 2, arguments);
}

Tensor smooth_l1_loss(const Comparison& arguments, double beta, double slope) {
  if (!(beta >= 0)) throw UsageError("smooth_l1_loss: beta must not be negative, but is {}", beta);
  const Tensor size = abs(error_of("smooth_l1_loss", arguments));
  const Tensor bend = parameter(size, beta);
  const Tensor quadratic = size * size * parameter(size, slope == beta ? 0.5 : 0.5 * slope / beta);
  return reduced(where(size < bend, quadratic, (size - bend * 0.5) * parameter(size, slope)), arguments);
}

Tensor smooth_l1_loss_backward(const Tensor& gradient, const Comparison& arguments, double beta, double slope) {
  const Tensor error = error_of("smooth_l1_loss_backward", arguments);
  const Tensor bend = parameter(error, beta);
  const Tensor limit = parameter(error, slope);
  const Tensor within = error * parameter(error, slope == beta ? 1 : slope / beta);
  return chained(gradient, where(error <= -bend, -limit, where(error >= bend, limit, within)), arguments);
}

Tensor binary_cross_entropy(const Comparison& arguments, const Tensor& weight) {
  check_probabilities(arguments, weight);
  const Tensor x = widen(arguments.input);
  const Tensor y = widen(arguments.target);
  const auto bounded = [](const Tensor& logarithm) { return maximum(logarithm, constant(logarithm, kMinLogarithm)); };
  Tensor losses = (y - 1) * bounded(prim::unary(Op::Log1p, -x)) - y * bounded(log(x));
  if (weight) losses = losses * cast(weight, x.dtype());
  return require_probabilities(reduced(losses, arguments), arguments);
}

Tensor binary_cross_entropy_backward(const Tensor& gradient, const Comparison& arguments, const Tensor& weight) {
  check_probabilities(arguments, weight);
  const Tensor x = widen(arguments.input);
  const Tensor slopes = (x - widen(arguments.target)) / maximum((1.0 - x) * x, constant(x, kMinVariance));
  return require_probabilities(chained(gradient, weight ? slopes * cast(weight, x.dtype()) : slopes, arguments),
                               arguments);
}

}  // namespace tenun::ops
