#pragma once

#include <string>

#include "kernel/kernel.h"
#include "kernel/target.h"
#include "schedule/nest.h"

namespace tenun {

/// How a nest is computed. Changing it alters at most rounding.
struct Schedule {
  /// For each axis, the positions that one task covers; for a Reduced axis, that one block of a product does.
  Shape tile;
  /// For each axis, the steps or vectors that one iteration takes. A product walks all its Row axes as one, and all its
  /// Reduced axes, and the last of each kind speaks for them.
  Shape unroll;
  int vector_axis = -1;
  int lanes = 1;
};

std::string to_text(const Schedule& schedule);
Shape tile_sizes(const Schedule& schedule, const std::vector<int>& axes);

Schedule choose_schedule(const Nest& nest, const Target& target);

/// The kernel's arguments are the nest's arrays.
kernel::Kernel apply_schedule(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace tenun
