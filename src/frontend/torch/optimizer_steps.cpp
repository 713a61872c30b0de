// A whole step of Adam or SGD as one operator, in the place of PyTorch's `foreach` form, which calls about ten for each
// weight. Both say whether they can take the step, and take it unless `is_dry_run`. They can if all tensors are plain
// ones of one type. Neither records anything for autograd.

#include <ATen/MemoryOverlap.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "frontend/torch/errors.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/storage.h"
#include "frontend/torch/whole_layers.h"
#include "ops/optimizers.h"
#include "ops/primitives.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

/// Whether each list is empty, or has a tensor like each weight and apart from it. Tracers must see the operators of a
/// step. One that has already seen this call must not, as its graph would take the step twice.
bool are_alike(at::TensorList weights, std::initializer_list<at::TensorList> lists) {
  if (weights.empty() || is_traced() || !are_ordinary_floats(weights) || weights[0].itemsize() < sizeof(float))
    return false;
  const auto is_like = [](const at::Tensor& x, const at::Tensor& weight) {
    return is_ordinary(x) && !x.is_inference() && !x.is_neg() && x.dtype() == weight.dtype() &&
           x.sizes() == weight.sizes() && at::has_internal_overlap(x) != at::MemOverlap::Yes;
  };
  const auto is_fellow = [&](const at::Tensor& x, const at::Tensor& weight) {
    return is_like(x, weight) && !x.is_alias_of(weight);
  };
  return std::ranges::equal(weights, weights, is_like) && std::ranges::all_of(lists, [&](at::TensorList list) {
           return list.empty() || std::ranges::equal(list, weights, is_fellow);
         });
}

Tensor read_at(at::TensorList list, size_t index) { return list.empty() ? Tensor() : read(list[index]); }

void write_at(at::TensorList list, size_t index, const Tensor& value) {
  if (list.empty()) return;
  write(list[index], value);
  list[index].unsafeGetTensorImpl()->bump_version();
}

Tensor ascent_or_descent(const at::Tensor& gradient, bool maximize) {
  return maximize ? prim::unary(Op::Neg, read(gradient)) : read(gradient);
}

/// Has the counters set back if the optimizer's step fails.
void keep_counts(at::TensorList steps) {
  std::vector<std::pair<at::Tensor, float>> counts;
  counts.reserve(steps.size());
  for (const at::Tensor& step : steps) counts.emplace_back(step, *step.const_data_ptr<float>());
  Recorder::on_abandoned_step([counts = std::move(counts)] {
    for (const auto& [step, count] : counts) *step.mutable_data_ptr<float>() = count;
  });
}

bool adam_step(at::TensorList weights, at::TensorList gradients, at::TensorList means, at::TensorList squares,
               at::TensorList greatest_squares, at::TensorList steps, double rate, double first_beta,
               double second_beta, double decay, double epsilon, bool maximize, bool decouples_decay, bool is_dry_run) {
  const auto is_counter = [](const at::Tensor& step) {
    return step.is_cpu() && step.scalar_type() == at::kFloat && step.numel() == 1 && !step.is_inference() &&
           !step.key_set().has_any(c10::python_ks) && !step.is_neg();
  };
  if (!are_alike(weights, {gradients, means, squares, greatest_squares}) || gradients.empty() || means.empty() ||
      squares.empty() || steps.size() != weights.size() || !std::ranges::all_of(steps, is_counter)) {
    return false;
  }
  if (is_dry_run) return true;
  keep_counts(steps);
  with_torch_errors([&] {
    const OperatorScope scope("adam");
    const DType dtype = to_dtype(weights[0].scalar_type());
    const auto number = [&](double value) { return prim::parameter(Scalar::from_double(dtype, value)); };
    const ops::Adam options{first_beta, second_beta, epsilon, decouples_decay};
    ops::AdamNumbers numbers = ops::adam_numbers(dtype, options, decay);
    if (decouples_decay && decay != 0) numbers.shrinkage = number(1 - rate * decay);
    float known_step = 0;
    for (size_t index = 0; index < weights.size(); ++index) {
      const float step = ++*steps[index].mutable_data_ptr<float>();
      steps[index].unsafeGetTensorImpl()->bump_version();
      if (std::exchange(known_step, step) != step || index == 0) {
        numbers.stride = number(rate / (1 - std::pow(first_beta, step)));
        numbers.correction = number(std::sqrt(1 - std::pow(second_beta, step)));
      }
      Tensor weight = read(weights[index]);
      Tensor mean = read(means[index]);
      Tensor square = read(squares[index]);
      Tensor greatest_square = read_at(greatest_squares, index);
      ops::adam({weight, mean, square, greatest_square}, ascent_or_descent(gradients[index], maximize), numbers);
      write_at(weights, index, weight);
      write_at(means, index, mean);
      write_at(squares, index, square);
      write_at(greatest_squares, index, greatest_square);
    }
  });
  return true;
}

bool sgd_step(at::TensorList weights, at::TensorList gradients, at::TensorList velocities,
              const c10::List<bool>& are_new, double rate, double factor, double dampening, double decay, bool nesterov,
              bool maximize, bool is_dry_run) {
  if (!are_alike(weights, {gradients, velocities}) || gradients.empty() || are_new.size() != velocities.size())
    return false;
  if (is_dry_run) return true;
  with_torch_errors([&] {
    const OperatorScope scope("sgd");
    const DType dtype = to_dtype(weights[0].scalar_type());
    ops::SgdNumbers numbers = ops::sgd_numbers(prim::parameter(Scalar::from_double(dtype, rate)),
                                               {factor, dampening, nesterov, false}, decay);
    for (size_t index = 0; index < weights.size(); ++index) {
      Tensor weight = read(weights[index]);
      Tensor velocity = read_at(velocities, index);
      numbers.momentum.is_first_step = velocity && are_new[index];
      ops::sgd(weight, velocity, ascent_or_descent(gradients[index], maximize), numbers);
      write_at(weights, index, weight);
      write_at(velocities, index, velocity);
    }
  });
  return true;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(tenun, library) {
  library.def(
      "adam_step(Tensor(a!)[] weights, Tensor[] gradients, Tensor(b!)[] means, Tensor(c!)[] squares, "
      "Tensor(d!)[] greatest_squares, Tensor(e!)[] steps, float rate, float first_beta, float second_beta, "
      "float decay, float epsilon, bool maximize, bool decouples_decay, bool is_dry_run=False) -> bool",
      adam_step);
  library.def(
      "sgd_step(Tensor(a!)[] weights, Tensor[] gradients, Tensor(b!)[] velocities, bool[] are_new, float rate, "
      "float factor, float dampening, float decay, bool nesterov, bool maximize, bool is_dry_run=False) -> bool",
      sgd_step);
}

}  // namespace tenun::bridge
