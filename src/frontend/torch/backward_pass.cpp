#include "frontend/torch/backward_pass.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <typeinfo>

#include "frontend/torch/errors.h"
#include "frontend/torch/storage.h"
#include "runtime/recorder.h"

namespace tenun::bridge {
namespace {

using Leaves = std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>>;

/// A backward pass, with those that are nested in it.
struct Pass {
  int task = -1;  ///< The latest one whose leaves have been noted.
  /// Gradient mode stays on throughout a pass that creates a graph. In any other, only a recomputation turns it on.
  bool had_gradient_mode = true;
  const void* recomputing_node = nullptr;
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

/// A first gradient is no write to a variable, so it is undone by dropping it.
void note_leaves_without_gradients() {
  Leaves leaves;
  for (const auto& node : *torch::autograd::get_current_graph_task_nodes_in_graph()) {
    const torch::autograd::AccumulateGrad* accumulator = as_accumulator(&*node);
    if (accumulator != nullptr && is_on_device(accumulator->variable) && !accumulator->variable.grad().defined())
      leaves.emplace_back(accumulator->variable.getIntrusivePtr());
  }
  if (!leaves.empty()) Recorder::instance().on_undo([leaves = std::move(leaves)] { drop_gradients(leaves); });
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
        [pass] { with_torch_errors([] { Recorder::instance().end_pass(); }); });
  }
  if (task > pass->task) {
    pass->task = task;
    note_leaves_without_gradients();
  }
  cut_before_recomputation(*pass);
}

bool is_accumulating_gradient() { return as_accumulator(torch::autograd::get_current_node().get()) != nullptr; }

}  // namespace tenun::bridge
