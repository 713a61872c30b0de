#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "device/cuda/api.h"

namespace tenun::cuda {

/// A GPU's primary context, which PyTorch uses too, and the one stream on which Tenun's work runs.
class Context {
 public:
  /// Makes the context current on this thread for as long as it lives, and then restores what was.
  class Scope {
   public:
    explicit Scope(const Context& context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  explicit Context(int device);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  StreamHandle stream() const { return stream_; }

  /// Takes the result of a call on the stream. Work that is lost leaves memory stale, so after one failure, this
  /// throws the same DeviceError whatever it is given.
  void submitted(Result result, std::string_view action);
  void wait();

  /// For destructors, on any thread: waits for all work and calls `release`, unless the driver has shut down or
  /// belongs to a parent process. It ignores errors, since those of earlier work are sticky and will show again.
  void when_idle(const std::function<void()>& release) const noexcept;

 private:
  int device_;
  int forks_;
  ContextHandle handle_ = nullptr;
  StreamHandle stream_ = nullptr;
  std::string failure_;
};

}  // namespace tenun::cuda
