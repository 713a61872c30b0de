// Losses.

#include <ATen/core/Reduction.h>

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/loss.h"
#include "ops/margin_loss.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

ops::Reduction reduction_at(const Call& call, size_t position) {
  switch (call.integer(position)) {
    case at::Reduction::None: return ops::Reduction::None;
    case at::Reduction::Mean: return ops::Reduction::Mean;
    case at::Reduction::Sum: return ops::Reduction::Sum;
    default: throw Unsupported();
  }
}

template <int kMinRank, int kMaxRank>
ops::Likelihood likelihood_at(const Call& call, size_t first) {
  const Tensor input = call.value(first);
  if (input.rank() < kMinRank || input.rank() > kMaxRank) throw Unsupported();
  if (input.rank() > 2) ops::expect_dtype("nll_loss2d", "target", call.value(first + 1), DType::I64);
  return {input, call.value(first + 1), call.value(first + 2), reduction_at(call, first + 3), call.integer(first + 4)};
}

template <int kMinRank, int kMaxRank>
void nll_loss(Call& call) {
  const auto [loss, total_weight] = ops::nll_loss(likelihood_at<kMinRank, kMaxRank>(call, 0));
  call.give(loss);
  call.give(total_weight);
}

template <int kMinRank, int kMaxRank>
void nll_loss_backward(Call& call) {
  call.give(ops::nll_loss_backward(call.value(0), likelihood_at<kMinRank, kMaxRank>(call, 1), call.value(6)));
}

/// The input at `first`, the target after it and the reduction after that, with the tensors' types promoted.
ops::Comparison comparison_at(const Call& call, size_t first) {
  const at::Tensor& input = call.tensor(first);
  const at::Tensor& target = call.tensor(first + 1);
  // For other mixtures, each loss has rules of its own.
  const bool promotes = input.is_floating_point() && target.is_floating_point() && input.dim() == target.dim();
  if (input.scalar_type() != target.scalar_type() && !promotes) throw Unsupported();
  const DType dtype = to_dtype(c10::promoteTypes(input.scalar_type(), target.scalar_type()));
  return {ops::cast(read(input), dtype), ops::cast(read(target), dtype), reduction_at(call, first + 2)};
}

/// An element's loss, or its gradient, is laid out like the input at `position`.
void give_elementwise(Call& call, const Tensor& value, size_t position) {
  const at::Tensor& input = call.tensor(position);
  has_shape(input, value.shape()) ? call.give_like(value, input) : call.give(value);
}

void mse_loss(Call& call) { give_elementwise(call, ops::mse_loss(comparison_at(call, 0)), 0); }

void mse_loss_backward(Call& call) {
  give_elementwise(call, ops::mse_loss_backward(call.value(0), comparison_at(call, 1)), 1);
}

template <bool kHuber>
void smooth_l1_loss(Call& call) {
  const double beta = call.real(3);
  if (kHuber && !(beta > 0)) throw UsageError("delta must be positive, but is {}", beta);
  give_elementwise(call, ops::smooth_l1_loss(comparison_at(call, 0), beta, kHuber ? beta : 1), 0);
}

template <bool kHuber>
void smooth_l1_loss_backward(Call& call) {
  const double beta = call.real(4);
  give_elementwise(call, ops::smooth_l1_loss_backward(call.value(0), comparison_at(call, 1), beta, kHuber ? beta : 1),
                   1);
}

void binary_cross_entropy(Call& call) {
  const ops::Comparison comparison{call.value(0), call.value(1), reduction_at(call, 3)};
  give_elementwise(call, ops::binary_cross_entropy(comparison, call.value(2)), 0);
}

void binary_cross_entropy_backward(Call& call) {
  const ops::Comparison comparison{call.value(1), call.value(2), reduction_at(call, 4)};
  give_elementwise(call, ops::binary_cross_entropy_backward(call.value(0), comparison, call.value(3)), 1);
}

/// The input of a margin loss, as [batch, classes].
Tensor scores_at(const Call& call, size_t position) {
  const Tensor input = ops::at_least_a_vector(call.value(position));
  if (!is_float(input.dtype()) || is_half(input.dtype()) || input.rank() > 2 || input.elements() == 0)
    throw Unsupported();
  return input.rank() == 1 ? ops::unsqueeze(input, 0) : input;
}

ops::Likelihood margin_at(const Call& call, size_t first) {
  const double power = call.real(first + 2);
  if ((power != 1 && power != 2) || call.tensor(first + 1).dim() > 1) throw Unsupported();
  return {scores_at(call, first), call.value(first + 1), call.value(first + 4), reduction_at(call, first + 5)};
}

void multi_margin_loss(Call& call) {
  const Tensor loss = ops::multi_margin_loss(margin_at(call, 0), call.real(3), call.real(2) == 2);
  call.give(call.tensor(1).dim() == 0 ? ops::reshape(loss, {}) : loss);
}

void multi_margin_loss_backward(Call& call) {
  const Tensor result =
      ops::multi_margin_loss_backward(call.value(0), margin_at(call, 1), call.real(4), call.real(3) == 2);
  call.give(ops::reshape(result, to_sizes(call.tensor(1).sizes())));
}

ops::Comparison multilabel_at(const Call& call, size_t first) {
  const Tensor target = call.value(first + 1);
  if (ops::at_least_a_vector(call.value(first)).shape() != ops::at_least_a_vector(target).shape()) throw Unsupported();
  return {scores_at(call, first), target, reduction_at(call, first + 2)};
}

void multilabel_margin_loss(Call& call) {
  const auto [loss, is_target] = ops::multilabel_margin_loss(multilabel_at(call, 0));
  call.give(call.tensor(0).dim() < 2 ? ops::reshape(loss, {}) : loss);
  call.give(ops::reshape(is_target, to_sizes(call.tensor(1).sizes())));
}

void multilabel_margin_loss_backward(Call& call) {
  const Tensor result = ops::multilabel_margin_loss_backward(call.value(0), multilabel_at(call, 1));
  call.give(ops::reshape(result, to_sizes(call.tensor(1).sizes())));
}

const Operators kOperators = {
    {"nll_loss_forward", nll_loss<1, 2>},
    {"nll_loss2d_forward", nll_loss<4, 4>},
    {"nll_loss_backward", nll_loss_backward<1, 2>},
    {"nll_loss2d_backward", nll_loss_backward<4, 4>},
    {"mse_loss", mse_loss},
    {"mse_loss_backward", mse_loss_backward},
    {"smooth_l1_loss", smooth_l1_loss<false>},
    {"huber_loss", smooth_l1_loss<true>},
    {"smooth_l1_loss_backward", smooth_l1_loss_backward<false>},
    {"huber_loss_backward", smooth_l1_loss_backward<true>},
    {"binary_cross_entropy", binary_cross_entropy},
    {"binary_cross_entropy_backward", binary_cross_entropy_backward},
    {"multi_margin_loss", multi_margin_loss},
    {"multilabel_margin_loss_forward", multilabel_margin_loss},
    {"multi_margin_loss_backward", multi_margin_loss_backward},
    {"multilabel_margin_loss_backward", multilabel_margin_loss_backward},
};

}  // namespace
}  // namespace tenun::bridge
