// Normalisations.

#include "ops/normalization.h"

#include <ATen/ops/instance_norm_native.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/storage_variable.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"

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
  if (tracks && training) claim_batch_counter();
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
  write_statistic(call.tensor(3), running.mean);
  write_statistic(call.tensor(4), running.variance);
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

/// PyTorch's own composition, which writes the running statistics by plain copies.
at::Tensor instance_norm(const at::Tensor& input, const std::optional<at::Tensor>& weight,
                         const std::optional<at::Tensor>& bias, const std::optional<at::Tensor>& mean,
                         const std::optional<at::Tensor>& variance, bool training, double momentum, double epsilon,
                         bool uses_cudnn) {
  std::vector<std::pair<at::Tensor, Tensor>> statistics;
  for (const std::optional<at::Tensor>& each : {mean, variance}) {
    if (training && each && has_variable(*each)) statistics.emplace_back(*each, variable_of(each->storage()).get());
  }
  at::Tensor output =
      at::native::instance_norm(input, weight, bias, mean, variance, training, momentum, epsilon, uses_cudnn);
  for (const auto& [statistic, before] : statistics) {
    if (before) claim_statistic(statistic, before);
  }
  return output;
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
    {"_weight_norm_interface_backward", weight_norm_backward},
};

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { library.impl("instance_norm", TORCH_FN(instance_norm)); }

}  // namespace
}  // namespace tenun::bridge
