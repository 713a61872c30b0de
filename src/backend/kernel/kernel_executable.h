#pragma once

#include "backend/kernel/kernel_cache.h"
#include "execute/backend.h"
#include "execute/profile.h"
#include "execute/stage.h"
#include "execute/stage_cuts.h"
#include "execute/workspace.h"
#include "graph/symbol_table.h"

namespace tenun {

/// A device, and what its plans share.
struct DeviceContext {
  DeviceContext(std::unique_ptr<Device> opened, const KernelOptions& options)
      : device(std::move(opened)), kernels(*device, options), workspace(device->memory()) {}

  std::unique_ptr<Device> device;
  KernelCache kernels;
  const Target& target = kernels.target();
  Workspace workspace;
  std::exception_ptr failure;  ///< What each run throws, once one has broken off with its inputs half overwritten.
};

/// A plan with its kernels. It serves all values of its symbols that meet their guards.
struct CompiledPlan {
  SymbolTable symbols;
  Plan plan;  ///< Its steps keep only their arguments.
  std::vector<std::unique_ptr<Stage>> stages;
  StageCuts cuts;
  std::string name;
  /// Only if steps are timed. Each stage is then one step.
  std::vector<StepLabel> labels;
};

/// What a plan is run with, beside inputs and the caller's parameters.
struct PlanBinding {
  std::span<const int64_t> symbols = {};
  /// Parameters that take the slots from `first_slot` on.
  std::vector<uint64_t> parameters = {};
  size_t first_slot = 0;
};

/// Evaluates the plan's sizes and lays out its arenas. This compiles nothing.
std::unique_ptr<Executable> bind_plan(DeviceContext& context, std::shared_ptr<const CompiledPlan> plan,
                                      PlanBinding binding = {});

}  // namespace tenun
