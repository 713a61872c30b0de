#include "frontend/torch/collectives.h"

#include <ATen/ThreadLocalPythonObjects.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "frontend/torch/boxed.h"
#include "frontend/torch/errors.h"
#include "frontend/torch/storage.h"
#include "platform/mutex.h"

namespace tenun::bridge {
namespace {

/// Work on host copies of tensors, whose results are copied back by the first wait that sees it done.
class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<c10d::Work> work, std::vector<at::Tensor> results, std::vector<at::Tensor> copies)
      : work_(std::move(work)), results_(std::move(results)), copies_(std::move(copies)) {}

  bool isCompleted() override { return work_->isCompleted() && wait(kNoTimeout); }
  int sourceRank() const override { return work_->sourceRank(); }
  std::vector<at::Tensor> result() override { return results_; }
  void abort() override { work_->abort(); }

  bool wait(std::chrono::milliseconds timeout) override {
    const std::scoped_lock lock(waiting_);
    if (is_done_ || !work_->wait(timeout)) return is_done_;
    with_torch_errors([&] {
      for (size_t index = 0; index < results_.size(); ++index) upload(results_[index], copies_[index]);
    });
    copies_.clear();
    is_done_ = true;
    return true;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    wait(kNoTimeout);
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(results_);
    return future;
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> copies_;
  Mutex waiting_;
  bool is_done_ = false;
};

/// A group that was made for the accelerator alone lists its back end for the CPU under that.
c10::DispatchKey key_for_host(std::span<const c10::IValue> arguments) {
  const auto group = std::ranges::find_if(arguments, &c10::IValue::isCustomClass)->toCustomClass<c10d::ProcessGroup>();
  const bool has_cpu = std::ranges::any_of(group->getDeviceTypes(), &c10::Device::is_cpu);
  return has_cpu ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1;
}

/// Gloo's thread keeps a copy of the caller's thread-local state. Releasing Python's objects in that takes the GIL,
/// which aborts the process if Python has begun to exit by then.
void call_without_python_objects(const c10::OperatorHandle& op, c10::DispatchKey key, torch::jit::Stack* stack) {
  using Objects = at::impl::ThreadLocalPythonObjects;
  const auto restore = c10::make_scope_exit([objects = Objects::get_state()] { Objects::set_state(objects); });
  Objects::set_state({});
  op.redispatchBoxed(c10::DispatchKeySet(key), stack);
}

/// Each of these operators writes its first argument, but for `send`. It returns that, if anything, before its work.
void run_on_host(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (!keys.has(c10::DispatchKey::PrivateUse1)) {
    return op.redispatchBoxed(keys.remove(c10::DispatchKey::BackendSelect), stack);
  }
  const std::string& name = op.schema().name();
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  const c10::IValue first = arguments.front();  // NOLINT(performance-unnecessary-copy-initialization): it is replaced.
  std::vector<at::Tensor> results;
  std::vector<at::Tensor> copies;
  for (c10::IValue& argument : arguments) {
    argument = map_tensors(argument, [&](const at::Tensor& tensor) {
      if (!is_on_device(tensor)) return tensor;
      at::Tensor copy;
      with_torch_errors([&] { copy = download(tensor).contiguous(); });
      if (&argument == arguments.data() && name != "c10d::send") {
        results.push_back(tensor);
        copies.push_back(copy);
      }
      return copy;
    });
  }
  call_without_python_objects(op, key_for_host(arguments), stack);
  const std::span returned = std::span(*stack).last(op.schema().returns().size());
  if (returned.size() > 1) returned.front() = first;
  const c10::intrusive_ptr<c10d::Work> work = c10::make_intrusive<StagedWork>(
      returned.back().toCustomClass<c10d::Work>(), std::move(results), std::move(copies));
  // Two processes may each begin by sending, or by receiving.
  if (name != "c10d::send" && !name.starts_with("c10d::recv")) work->wait();
  returned.back() = work;
}

}  // namespace

void register_collectives() {
  // PyTorch has taken the device's own key for these operators, so they are caught just above it.
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("c10d::") || op->schema().returns().empty()) continue;
    if (op->schema().returns().back().type()->kind() != c10::TypeKind::ClassType) continue;
    library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_on_host>());
  }
}

}  // namespace tenun::bridge
