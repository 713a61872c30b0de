#include "ops/margin_loss.h"

#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"

namespace tenun::ops {
namespace {

double divisor_of(const Tensor& input, Reduction reduction) {
  return static_cast<double>(reduction == Reduction::Mean ? input.elements() : input.dim(1));
}

/// `terms` starts with the batch.
Tensor reduced(const Tensor& terms, const Tensor& input, Reduction reduction) {
  const Tensor total = sum(terms, dims_between(reduction == Reduction::None ? 1 : 0, terms.rank()), false);
  return cast(total / divisor_of(input, reduction), input.dtype());
}

/// The input's gradient, from the derivative of each sample's sum over the classes.
Tensor chained(const Tensor& gradient, const Tensor& slopes, Reduction reduction) {
  const Tensor dy = unsqueeze(flatten(widen(gradient)), 1);
  return cast(slopes * (dy / divisor_of(slopes, reduction)), gradient.dtype());
}

struct Shortfalls {
  Tensor amounts;  ///< Zero at the target, and where a class is far enough behind it.
  Tensor is_target;
  Tensor weights;  ///< Of each sample.
};

Shortfalls shortfalls_of(const Likelihood& arguments, double margin) {
  constexpr std::string_view kName = "multi_margin_loss";
  expect_dtype(kName, "target", arguments.target, DType::I64);
  expect_type(kName, "weight", arguments.weight, {arguments.input.dtype(), {arguments.input.dim(1)}});
  const Tensor x = widen(arguments.input);
  const Tensor zero = constant(x, 0);
  const Tensor target = reshape(check_indices(kName, arguments.target, 0, x.dim(1)), {x.dim(0), 1});
  const Tensor is_target = equal(target, positions(DType::I64, x.shape(), 1));
  const Tensor chosen = prim::gather(x, target, 1);
  const Tensor amounts = parameter(x, margin) - chosen + x;
  return {where((amounts > zero) & ~is_target, amounts, zero), is_target,
          arguments.weight ? take_unchecked(widen(arguments.weight), 0, target) : constant(x, 1)};
}

struct Pairs {
  Tensor mentions;  ///< How often each class is a target.
  Tensor amounts;   ///< [batch, target, other]: the shortfall of each pair that has one.
};

Pairs pairs_of(const Comparison& arguments) {
  constexpr std::string_view kName = "multilabel_margin_loss";
  expect_dtype(kName, "target", arguments.target, DType::I64);
  const Tensor x = widen(arguments.input);
  const Tensor zero = constant(x, 0);
  const Tensor listed = reshape(check_indices(kName, arguments.target, -1, x.dim(1)), x.shape());
  const Tensor counts = cast(prim::scan(listed, 1, Aggregate::Min) >= constant(listed, 0), x.dtype());
  const Tensor mentions = prim::scatter(zeros(x.dtype(), x.shape()), listed, counts, 1, Aggregate::Sum);
  const Tensor is_pair = is_nonzero(unsqueeze(mentions, 2)) & equal(unsqueeze(mentions, 1), zero);
  const Tensor amounts = (1.0 - unsqueeze(x, 2)) + unsqueeze(x, 1);
  return {mentions, where(is_pair & (amounts > zero), amounts, zero)};
}

}  // namespace

Tensor multi_margin_loss(const Likelihood& arguments, double margin, bool squared) {
  const auto [amounts, is_target, weights] = shortfalls_of(arguments, margin);
  return reduced((squared ? amounts * amounts : amounts) * weights, arguments.input, arguments.reduction);
}

Tensor multi_margin_loss_backward(const Tensor& gradient, const Likelihood& arguments, double margin, bool squared) {
  const auto [amounts, is_target, weights] = shortfalls_of(arguments, margin);
  const Tensor pushes = (squared ? amounts * 2 : sign(amounts)) * weights;
  return chained(gradient, where(is_target, -sum(pushes, {1}, true), pushes), arguments.reduction);
}

MultilabelLoss multilabel_margin_loss(const Comparison& arguments) {
  const auto [mentions, amounts] = pairs_of(arguments);
  return {reduced(amounts * unsqueeze(mentions, 2), arguments.input, arguments.reduction),
          cast(is_nonzero(mentions), arguments.input.dtype())};
}

Tensor multilabel_margin_loss_backward(const Tensor& gradient, const Comparison& arguments) {
  const auto [mentions, amounts] = pairs_of(arguments);
  const Tensor pushes = sign(amounts) * unsqueeze(mentions, 2);
  const Tensor upward = sum(pushes, {1}, false);
  return chained(gradient, upward - sum(pushes, {2}, false), arguments.reduction);
}

}  // namespace tenun::ops
