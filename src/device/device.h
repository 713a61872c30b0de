#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

/// A kernel that is ready to launch.
class Program {
 public:
  virtual ~Program() = default;
};

/// Programs that are launched in one order again and again: a command buffer, a CUDA graph or a plain list.
class Sequence {
 public:
  virtual ~Sequence() = default;
  /// Takes the arguments of all programs, one after the other. Each sees what the earlier ones wrote. It may return
  /// before the work is done, and be called again then.
  virtual void launch(std::span<const BufferView> arguments) = 0;
};

/// For each program of a sequence, the earlier ones that must be done before it starts.
using Dependencies = std::vector<std::vector<int>>;

/// Those of programs that each wait for the one before.
inline Dependencies one_by_one(size_t count) {
  Dependencies dependencies(count);
  for (size_t step = 1; step < count; ++step) dependencies[step] = {static_cast<int>(step) - 1};
  return dependencies;
}

/// A driver, which knows bytes and kernels but no operations. Work runs in the order submitted, and only `wait` and a
/// download wait for it. A failure of the driver is a DeviceError, after which no download may succeed with stale data.
///
/// Calls never overlap, but for `compile`; they may come from any thread. A buffer may be destroyed on any thread at
/// any time, even after its device. A program or a sequence may be destroyed while its work is under way; a sequence
/// does not outlive its programs, nor those their device.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  virtual Memory& memory() = 0;

  /// All beside the kernel and the target that shapes a binary: the processor, the compiler and the emitter.
  virtual std::string fingerprint() const = 0;
  /// A binary whose entry point is `name`. It may be called from several threads at once, so the slow work belongs
  /// here. It and `load` throw DeviceError if the driver rejects the kernel, and the device can then still be used.
  virtual std::string compile(const kernel::Kernel& kernel, const std::string& name) const = 0;
  /// No two programs that exist at once have the same name. Their tasks are folded into the driver's limits on grids.
  virtual std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                        std::string_view binary) = 0;
  virtual std::unique_ptr<Sequence> record(std::span<const Program* const> programs) = 0;
  /// The same, but programs may run at once unless one depends on the other, directly or not.
  virtual std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                                       const Dependencies& /*dependencies*/) {
    return record(programs);
  }

  /// The two ranges do not overlap, and may begin at any byte.
  virtual void copy(BufferView to, BufferView from, size_t bytes) = 0;
  virtual void wait() = 0;
};

}  // namespace tenun
