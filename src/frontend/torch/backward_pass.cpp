#include "frontend/torch/backward_pass.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <typeinfo>

#include "frontend/torch/errors.h"
#include "frontend/torch/storage.h"
#include "frontend/torch/storage_variable.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

using Leaves = std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>>;

/// A backward pass, with those that are nested in it.
struct Pass {
  int task = -1;  ///< The latest one whose leaves have been noted.
  /// Gradient mode stays on throughout a pass that creates a graph. In any other, only a recomputation turns it on.
  bool had_gradient_mode = true;
  const void* recomputing_node = nullptr;
  bool keeps_graph = torch::autograd::get_current_graph_task_keep_graph();
  Leaves leaves;  ///< Those on the device whose gradients it writes.
};

const torch::autograd::AccumulateGrad* as_accumulator(const torch::autograd::Node* node) {
  const bool is_one = node != nullptr && typeid(*node) == typeid(torch::autograd::AccumulateGrad);
  return is_one ? static_cast<const torch::autograd::AccumulateGrad*>(node) : nullptr;
}

void drop_gradients(const Leaves& leaves) {
  for (const auto& weak : leaves) {
    if (auto leaf = weak.lock()) leaf->mutable_grad().reset();
  }
}

/// `torch.autograd.grad` runs no accumulator, and `backward(inputs=...)` only some.
bool will_run(const torch::autograd::Node* node) {
  const auto& chosen = *torch::autograd::get_current_graph_task_exec_info();
  const auto found = chosen.find(const_cast<torch::autograd::Node*>(node));  // NOLINT(*-const-cast): it is only a key.
  return chosen.empty() || (found != chosen.end() && found->second.needed_);
}

/// A first gradient is no write to a variable, so it is undone by dropping it.
void note_leaves(Pass& pass) {
  Leaves leaves;
  for (const auto& node : *torch::autograd::get_current_graph_task_nodes_in_graph()) {
    const torch::autograd::AccumulateGrad* accumulator = as_accumulator(&*node);
    if (accumulator == nullptr || !is_on_device(accumulator->variable) || !will_run(accumulator)) continue;
    pass.leaves.emplace_back(accumulator->variable.getIntrusivePtr());
    if (!accumulator->variable.grad().defined()) leaves.emplace_back(accumulator->variable.getIntrusivePtr());
  }
  if (!leaves.empty()) Recorder::instance().on_undo([leaves = std::move(leaves)] { drop_gradients(leaves); });
}

/// One that writes no gradient and keeps its graph, as for a gradient penalty, is part of the forward pass.
void end_backward_pass(const Pass& pass) {
  Journal::Variables gradients;
  gradients.reserve(pass.leaves.size());
  for (const auto& weak : pass.leaves) {
    const auto leaf = weak.lock();
    if (!leaf) continue;
    const at::Tensor& gradient = leaf->grad();
    if (has_variable(gradient)) gradients.push_back(variable_of(gradient.storage()).weak_from_this());
  }
  Recorder::instance().end_backward_pass(std::move(gradients), pass.keeps_graph && pass.leaves.empty());
}

/// In one graph with the forward pass, a recomputation would be found equal to it, and the activations be kept instead.
void cut_before_recomputation(Pass& pass) {
  const bool has_gradient_mode = at::GradMode::is_enabled();
  const bool turns_on = has_gradient_mode && !pass.had_gradient_mode;
  pass.had_gradient_mode = has_gradient_mode;
  if (!turns_on) return;
  const void* node = torch::autograd::get_current_node().get();
  if (node == pass.recomputing_node) return;
  pass.recomputing_node = node;
  Recorder::instance().flush();
}

}  // namespace

void watch_backward_pass() {
  const int task = torch::autograd::get_current_graph_task_id();
  if (task < 0) return;
  // The callback owns the pass, which so expires with it, even if it throws. Nested passes find it alive.
  thread_local std::weak_ptr<Pass> watched;
  std::shared_ptr<Pass> pass = watched.lock();
  if (!pass) {
    watched = pass = std::make_shared<Pass>();
    torch::autograd::Engine::get_default_engine().queue_callback(
        [pass] { with_torch_errors([&] { end_backward_pass(*pass); }); });
  }
  if (task > pass->task) {
    pass->task = task;
    note_leaves(*pass);
  }
  cut_before_recomputation(*pass);
}

bool is_in_backward_pass() { return torch::autograd::get_current_graph_task_id() >= 0; }

bool is_accumulating_gradient() { return as_accumulator(torch::autograd::get_current_node().get()) != nullptr; }

}  // namespace tenun::bridge
