#pragma once

#include <span>
#include <vector>

#include "kernel/kernel.h"

/// Windows and AMD's Linux driver reset a GPU whose submission takes more than about two seconds. So work is submitted
/// in pieces, by an estimate of its time in *steps*. In one step, each of the target's `threads` does one operation.
namespace tenun {

/// On the slowest integrated GPUs, that is about half a second. On the fastest cards it is two milliseconds.
inline constexpr double kMaxSubmissionSteps = 1 << 20;

/// What the time of a kernel depends on. Its tasks run in *waves*, each of which fills the device.
struct Workload {
  Workload() = default;
  Workload(const kernel::Kernel& kernel, const Target& target);

  int64_t tasks = 0;
  int64_t wave_tasks = 1;
  double wave_steps = 0;
  int64_t max_launch_tasks = INT64_MAX;  ///< The driver's limit.
};

/// Some of the tasks of one of a sequence's programs.
struct TaskRange {
  size_t program = 0;
  int64_t first = 0;
  int64_t count = 0;
};

using Submission = std::vector<TaskRange>;

/// All tasks in their order. A submission takes more than `kMaxSubmissionSteps` only if it is a single wave.
std::vector<Submission> split_into_submissions(std::span<const Workload> programs);

}  // namespace tenun
