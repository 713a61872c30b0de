#pragma once

#include <optional>

#include "backend/kernel/tuner.h"
#include "kernel/target.h"
#include "passes/optimizations.h"

namespace tenun {

/// How kernels are made for a device. Users get the defaults; tests and the self-test set the first three.
struct KernelOptions {
  /// What they are shaped for, in place of the device's own target. It must ask for no more than the device can do.
  std::optional<Target> target = std::nullopt;
  /// Which of each nest's candidate schedules is taken, counting round and round, in place of the tuner's choice.
  std::optional<size_t> candidate = std::nullopt;
  Optimizations optimizations = Optimizations::from_environment();
  std::chrono::duration<double> tuning_budget = Tuner::default_budget();
  std::optional<std::filesystem::path> cache_folder = DiskCache::default_folder();
};

}  // namespace tenun
