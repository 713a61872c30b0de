#include "device/cuda/context.h"

#include "platform/error.h"
#include "platform/system.h"

namespace tenun::cuda {
namespace {

void pop_context() {
  ContextHandle popped = nullptr;
  api().pop_context(&popped);
}

}  // namespace

Context::Scope::Scope(const Context& context) { check(api().push_context(context.handle_), "enter its context"); }
Context::Scope::~Scope() { pop_context(); }

Context::Context(int device) : device_(device), forks_(fork_count()) {
  check(api().retain_context(&handle_, device_), "open the GPU");
  try {
    const Scope scope(*this);
    check(api().create_stream(&stream_, kStreamNonBlocking), "create a stream");
  } catch (...) {
    api().release_context(device_);
    throw;
  }
}

Context::~Context() {
  when_idle([&] { api().destroy_stream(stream_); });
  if (fork_count() == forks_) api().release_context(device_);
}

void Context::submitted(Result result, std::string_view action) {
  if (failure_.empty() && result != Result::Success) failure_ = describe(result, action);
  if (!failure_.empty()) throw DeviceError("{}. The GPU's results are lost, so restart the program.", failure_);
}

void Context::wait() {
  const Scope scope(*this);
  submitted(api().await_stream(stream_), "finish its work");
}

void Context::when_idle(const std::function<void()>& release) const noexcept {
  if (fork_count() != forks_ || api().push_context(handle_) != Result::Success) return;
  api().await_stream(stream_);
  release();
  pop_context();
}

}  // namespace tenun::cuda
