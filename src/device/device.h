#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "device/buffer.h"
#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

/// A kernel that is ready to launch.
class Program {
 public:
  virtual ~Program() = default;
};

/// A driver, which knows bytes and kernels but no operations. Work runs in the order submitted.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  virtual Memory& memory() = 0;

  /// All beside the kernel that shapes a binary: the processor, the compiler and the emitter.
  virtual std::string fingerprint() const = 0;
  /// A binary whose entry point is `name`. Unlike the other methods, this one may be called from several threads.
  virtual std::string compile(const kernel::Kernel& kernel, const std::string& name) const = 0;
  /// No two programs that exist at once have the same name. A program must not outlive its device.
  virtual std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                        std::string_view binary) = 0;
  /// Does not throw.
  virtual void launch(const Program& program, std::span<const BufferView> arguments) = 0;
};

}  // namespace tenun
