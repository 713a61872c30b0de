// Normalisations, softmax and losses.

#include <ATen/core/Reduction.h>

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"
#include "ops/loss.h"
#include "ops/margin_loss.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/softmax.h"

namespace tenun::bridge {
namespace {

ops::Wanted wanted_at(const Call& call, size_t position) {
  const std::vector<bool> mask = call.flags(position);
  return {mask[0], mask[1], mask[2]};
}

/// A model that is undefined gives contiguous strides.
void give_triple(Call& call, const at::Tensor& model, const Tensor& first, const Tensor& second, const Tensor& third) {
  model.defined() ? call.give_in_format_of(first, model) : call.give(first);
  call.give(second);
  call.give(third);
}

void give_normalized(Call& call, const ops::Normalized& result, const at::Tensor& model = {}) {
  give_triple(call, model, result.output, result.statistics.mean, result.statistics.inverse_deviation);
}

void give_gradients(Call& call, const ops::LayerGradients& result, const at::Tensor& model = {}) {
  give_triple(call, model, result.input, result.weight, result.bias);
}

/// The overloads differ in whether running statistics follow the bias, and all end in the momentum and the epsilon.
void batch_norm(Call& call, bool tracks, bool training) {
  const double momentum = call.real(call.size() - 2);
  const double epsilon = call.real(call.size() - 1);
  ops::RunningStatistics running;
  if (tracks) running = {call.value(3), call.value(4)};
  if (!training) {
    const Tensor output = ops::batch_norm_inference(call.value(0), call.value(1), call.value(2), running, epsilon);
    const Tensor none = ops::zeros(running.mean.dtype(), {0});
    return give_normalized(call, {output, {none, none}}, call.tensor(0));
  }
  give_normalized(call,
                  ops::batch_norm_training(call.value(0), call.value(1), call.value(2), running, momentum, epsilon),
                  call.tensor(0));
  if (!running.mean) return;
  write(call.tensor(3), running.mean);
  write(call.tensor(4), running.variance);
}

void batch_norm_with_update(Call& call) {
  batch_norm(call, true, true);
  call.give(ops::zeros(DType::U8, {0}));  // A workspace, which only cuDNN uses.
}

void batch_norm_backward(Call& call) {
  const Tensor gradient = call.value(0);
  const Tensor input = call.value(1);
  const Tensor weight = call.value(2);
  const ops::Wanted wanted = wanted_at(call, 9);
  const ops::LayerGradients result =
      call.flag(7) ? ops::batch_norm_training_backward(gradient, input, weight, {call.value(5), call.value(6)}, wanted)
                   : ops::batch_norm_inference_backward(gradient, input, weight, {call.value(3), call.value(4)},
                                                        call.real(8), wanted);
  give_gradients(call, result, call.tensor(1));
}

void layer_norm(Call& call) {
  give_normalized(call, ops::layer_norm(call.value(0), call.integers(1), call.value(2), call.value(3), call.real(4)));
}

void layer_norm_backward(Call& call) {
  give_gradients(call, ops::layer_norm_backward(call.value(0), call.value(1), call.integers(2), call.value(5),
                                                {call.value(3), call.value(4)}, wanted_at(call, 7)));
}

/// Group norm is told its input's batch, channels and plane from `sizes` on, and then the number of groups.
int64_t groups_of(const Call& call, const at::Tensor& input, size_t sizes) {
  const Shape told{call.integer(sizes), call.integer(sizes + 1), call.integer(sizes + 2)};
  const bool agree = input.dim() >= 2 && input.size(0) == told[0] && input.size(1) == told[1];
  if (!agree || input.numel() != element_count(told)) throw Unsupported();
  return call.integer(sizes + 3);
}

void group_norm(Call& call) {
  const int64_t groups = groups_of(call, call.tensor(0), 3);
  give_normalized(call, ops::group_norm(call.value(0), groups, call.value(1), call.value(2), call.real(7)),
                  call.tensor(0));
}

void group_norm_backward(Call& call) {
  const int64_t groups = groups_of(call, call.tensor(1), 5);
  const ops::LayerGradients result = ops::group_norm_backward(call.value(0), call.value(1), groups, call.value(4),
                                                              {call.value(2), call.value(3)}, wanted_at(call, 9));
  give_gradients(call, result, call.tensor(1));
}

template <auto kFunction>
void softmax(Call& call) {
  const bool half_to_float = call.flag(2);
  if (half_to_float) throw Unsupported();
  call.give(kFunction(call.value(0), call.integer(1)));
}

template <auto kFunction>
void softmax_backward(Call& call) {
  if (call[3].toScalarType() != call.tensor(0).scalar_type()) throw Unsupported();
  call.give(kFunction(call.value(0), call.value(1), call.integer(2)));
}

void safe_softmax(Call& call) {
  const Tensor input = call.value(0);
  call.give(ops::safe_softmax(ops::cast(input, call.dtype_or(2, input.dtype())), call.integer(1)));
}

ops::Reduction reduction_at(const Call& call, size_t position) {
  switch (call.integer(position)) {
    case at::Reduction::None: return ops::Reduction::None;
    case at::Reduction::Mean: return ops::Reduction::Mean;
    case at::Reduction::Sum: return ops::Reduction::Sum;
    default: throw Unsupported();
  }
}

template <int kLeastRank, int kMostRank>
ops::Likelihood likelihood_at(const Call& call, size_t first) {
  const Tensor input = call.value(first);
  if (input.rank() < kLeastRank || input.rank() > kMostRank) throw Unsupported();
  if (input.rank() > 2) ops::expect_dtype("nll_loss2d", "target", call.value(first + 1), DType::I64);
  return {input, call.value(first + 1), call.value(first + 2), reduction_at(call, first + 3), call.integer(first + 4)};
}

template <int kLeastRank, int kMostRank>
void nll_loss(Call& call) {
  const auto [loss, total_weight] = ops::nll_loss(likelihood_at<kLeastRank, kMostRank>(call, 0));
  call.give(loss);
  call.give(total_weight);
}

template <int kLeastRank, int kMostRank>
void nll_loss_backward(Call& call) {
  call.give(ops::nll_loss_backward(call.value(0), likelihood_at<kLeastRank, kMostRank>(call, 1), call.value(6)));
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
  input.sizes().equals(value.shape()) ? call.give_like(value, input) : call.give(value);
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
  call.give(ops::reshape(result, call.tensor(1).sizes().vec()));
}

ops::Comparison multilabel_at(const Call& call, size_t first) {
  const Tensor target = call.value(first + 1);
  if (ops::at_least_a_vector(call.value(first)).shape() != ops::at_least_a_vector(target).shape()) throw Unsupported();
  return {scores_at(call, first), target, reduction_at(call, first + 2)};
}

void multilabel_margin_loss(Call& call) {
  const auto [loss, is_target] = ops::multilabel_margin_loss(multilabel_at(call, 0));
  call.give(call.tensor(0).dim() < 2 ? ops::reshape(loss, {}) : loss);
  call.give(ops::reshape(is_target, call.tensor(1).sizes().vec()));
}

void multilabel_margin_loss_backward(Call& call) {
  const Tensor result = ops::multilabel_margin_loss_backward(call.value(0), multilabel_at(call, 1));
  call.give(ops::reshape(result, call.tensor(1).sizes().vec()));
}

void weight_norm_backward(Call& call) {
  const Tensor length = call.value(2);
  const Tensor norms = ops::reshape(call.value(3), length.shape());
  if (length.rank() != call.tensor(1).dim()) throw Unsupported();
  const auto [of_direction, of_length] = ops::weight_norm_backward(call.value(0), call.value(1), length, norms);
  call.give(of_direction);
  call.give(of_length);
}

const Operators kOperators = {
    {"native_batch_norm _native_batch_norm_legit", [](Call& call) { batch_norm(call, true, call.flag(5)); }},
    {"_native_batch_norm_legit.no_stats", [](Call& call) { batch_norm(call, false, call.flag(3)); }},
    {"_batch_norm_with_update", batch_norm_with_update},
    {"native_batch_norm_backward batch_norm_backward", batch_norm_backward},
    {"native_layer_norm", layer_norm},
    {"native_layer_norm_backward", layer_norm_backward},
    {"native_group_norm", group_norm},
    {"native_group_norm_backward", group_norm_backward},
    {"_softmax", softmax<ops::softmax>},
    {"_log_softmax", softmax<ops::log_softmax>},
    {"_softmax_backward_data", softmax_backward<ops::softmax_backward>},
    {"_log_softmax_backward_data", softmax_backward<ops::log_softmax_backward>},
    {"_safe_softmax", safe_softmax},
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
    {"_weight_norm_interface_backward", weight_norm_backward},
};

}  // namespace
}  // namespace tenun::bridge
