#pragma once

#include <memory>
#include <span>
#include <vector>

#include "execute/backend.h"
#include "execute/compiled_kernel.h"
#include "passes/plan.h"

namespace tenun {

/// The memory of one run of a plan.
struct Frame {
  std::span<const Stored> inputs;
  std::span<const Plan::Allocation> allocations;  ///< With the bytes of this run.
  std::vector<std::shared_ptr<Buffer>> owners;    ///< By allocation. Null for a temporary or an input.
  std::vector<BufferView> views;                  ///< By allocation.

  BufferView hold(size_t allocation, std::shared_ptr<Buffer> buffer) {
    owners[allocation] = std::move(buffer);
    return views[allocation] = {owners[allocation].get()};
  }
  BufferView view(Plan::Argument argument) const {
    return {views[argument.allocation].buffer, views[argument.allocation].offset + argument.offset};
  }
};

/// Consecutive steps of a plan that are handed to a device at once.
class Stage {
 public:
  virtual ~Stage() = default;
  /// Takes the memory that `run` needs. All stages are prepared before the first one overwrites an input.
  virtual void prepare(Frame& /*frame*/) {}
  virtual void run(const Frame& frame) = 0;
};

/// Launches each step's kernel.
std::unique_ptr<Stage> make_launch_stage(Device& device, const Plan& plan, std::span<const Plan::Step> steps,
                                         std::span<const KernelHandle> kernels);

/// For each Prepared allocation, a digest of how it is made from its input. `kernels` are those of the plan's steps.
using PreparedKeys = std::map<int, Digest>;
PreparedKeys prepared_keys(const Plan& plan, std::span<const KernelHandle> kernels);

/// A step that writes Prepared allocations. The results stay with the input that they were made from, and the step is
/// skipped for as long as they do.
std::unique_ptr<Stage> make_preparing_stage(Device& device, const Plan& plan, const Plan::Step& step,
                                            const KernelHandle& kernel, const PreparedKeys& keys);

/// A step that `device` cannot run: its arguments are copied to `host`, and its results back.
std::unique_ptr<Stage> make_host_stage(Device& device, Device& host, const Plan& plan, const Plan::Step& step,
                                       const KernelHandle& kernel);

}  // namespace tenun
