#pragma once

#include <array>

#include "kernel/target.h"
#include "schedule/nest/expansion.h"
#include "schedule/nest/matmul_shape.h"
#include "schedule/nest/nest.h"

namespace tenun::cpu {

/// A matmul as a CPU's schedule sees it: a step adds a group of products to each sum.
struct MatmulForm {
  MatmulForm(Nest original, const Target& target);

  /// The original's axes come first. It has a Row axis, and if a group is more than one product, its last Reduced axis
  /// numbers the places in a group. Extents that vary have a middling estimate, but for those of a few rows.
  Nest nest;
  DType accumulator;
  RegisterTile registers;
  /// The columns of a stored panel. A tile that skips zeros may span several.
  int64_t panel_width = 0;
  int64_t group = 1;
  std::array<DType, 2> step_types = {accumulator, accumulator};  ///< Those in which a step takes the factors.
  std::vector<int> step_axes;                                    ///< The Reduced axes, but for that one.
  /// Whether the second factor lies in memory as panels, [panel][step][column][group].
  bool has_panels = false;
  /// Whether those are read where they lie. Narrow ones are widened in a copy, unless there are few rows.
  bool is_packed = false;
  /// Whether each row of the first factor lies in memory as one run, and needs no copy.
  bool is_direct = false;
  /// Whether there are so few rows that reading the panels takes longer than multiplying them.
  bool is_streaming = false;
  /// Whether a register tile leaves out the steps at which all its rows are zero. See zero_skipping.h.
  bool skips_zeros = false;
  /// Has no axes unless the second factor is one.
  Expansion expansion;

  int group_axis() const { return nest.axes_with(Role::Reduced).back(); }
  /// Whether memory holds a factor's groups one after the other, along the last of the step axes.
  bool lies_in_groups(size_t factor) const;
};

}  // namespace tenun::cpu
