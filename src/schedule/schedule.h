#pragma once

#include <string>

#include "kernel/kernel.h"
#include "kernel/target.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// What a schedule takes an extent that varies for, so that one kernel serves all its values.
inline constexpr int64_t kMiddlingExtent = 128;

/// How a nest is computed. Changing it alters at most rounding.
struct Schedule {
  /// For each axis, the positions that one task covers; for a Reduced axis, that one block of a matmul does. A GPU
  /// walks any other nest in patches of these sizes.
  Shape tile;
  /// For each axis, the steps or vectors that one iteration takes; on a GPU, the rows and columns of a matmul that one
  /// team holds. A matmul walks all its Row axes as one, and all its Reduced axes, and the last of each kind speaks
  /// for them.
  Shape unroll;
  int vector_axis = -1;
  int lanes = 1;
  int64_t threads = 1;  ///< The most that a task has.
  /// The threads that work on the same results: on a reduction's, on a scatter's, or on a matmul's in matrix units.
  int64_t team = 1;

  bool operator==(const Schedule&) const = default;
};

std::string to_text(const Schedule& schedule);
Shape tile_sizes(const Schedule& schedule, const std::vector<int>& axes);

/// The schedules that are worth timing, the most promising first.
std::vector<Schedule> candidate_schedules(const Nest& nest, const Target& target);

/// The kernel's arguments are the nest's arrays.
kernel::Kernel apply_schedule(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun
