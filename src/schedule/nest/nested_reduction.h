#pragma once

#include "schedule/nest/nest.h"

namespace tenun {

/// Whether the nest has inner reductions.
bool has_nested_reduction(const Nest& nest);

/// Puts a nested reduction in the form that its schedule takes, and says whether it has one. Then, the one outer
/// reduction has the inner results in its first factor alone, and each inner reduction is a matmul of the rows by the
/// Reduced axes, in that order. Where the outer reduction is no matmul, this finds the Row axes.
bool arrange_nested_reduction(Nest& nest);

/// The reduction of a nested reduction that runs over the Reduced axes.
const Reduction& outer_reduction(const Nest& nest);

}  // namespace tenun
