#include "frontend/torch/autograd_threads.h"

#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <thread>

namespace tenun::bridge {
namespace {

thread_local bool is_starting_threads = false;

/// Says on which thread multithreading is to be turned on again.
struct Suspension final : at::ObserverContext {
  std::thread::id thread = std::this_thread::get_id();
};

std::unique_ptr<at::ObserverContext> suspend_multithreading(const at::RecordFunction& /*function*/) {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  if (!state.get_multithreading_enabled()) return nullptr;
  state.set_multithreading_enabled(false);
  return std::make_unique<Suspension>();
}

void resume_multithreading(const at::RecordFunction& /*function*/, at::ObserverContext* context) {
  // A function that has waited for a future ends on another thread, whose state is not ours to change.
  if (context == nullptr || static_cast<Suspension*>(context)->thread != std::this_thread::get_id()) return;
  c10::AutogradState::get_tls_state().set_multithreading_enabled(true);
}

}  // namespace

c10::DeviceIndex reported_device_count() { return is_starting_threads ? 0 : 1; }

void start_autograd_threads() {
  is_starting_threads = true;
  const auto reset = c10::make_scope_exit([] { is_starting_threads = false; });
  torch::autograd::Engine::get_default_engine().initialize_device_threads_pool();
}

void keep_scripted_passes_on_their_thread() {
  at::addGlobalCallback(at::RecordFunctionCallback(suspend_multithreading, resume_multithreading)
                            .scopes({at::RecordScope::TORCHSCRIPT_FUNCTION}));
}

}  // namespace tenun::bridge
