#include "frontend/torch/backward.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/engine.h>

#include "frontend/torch/errors.h"
#include "runtime/recorder.h"

namespace tenun::bridge {

void watch_backward_pass() {
  // An operator is only recorded, which takes less time than handing the pass to the device's own thread.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  if (torch::autograd::get_current_graph_task_id() < 0) return;
  // The callback owns the token, which so expires with its pass, even one that throws. Nested passes find it alive.
  thread_local std::weak_ptr<void> watched;
  if (!watched.expired()) return;
  const auto token = std::make_shared<bool>();
  watched = token;
  torch::autograd::Engine::get_default_engine().queue_callback(
      [token] { with_torch_errors([] { Recorder::instance().mark(); }); });
}

}  // namespace tenun::bridge
