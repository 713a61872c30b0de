#pragma once

#include "schedule/nest.h"

namespace tenun {

/// Whether the nest has inner reductions.
bool is_chain(const Nest& nest);

/// Puts a chain in the form that its schedule takes, and says whether it has one. Then, the one outer reduction has the
/// inner results in its first factor alone, and each inner reduction is a matrix product of the rows by the Reduced
/// axes, in that order. Where the outer reduction is no matrix product, this finds the Row axes.
bool arrange_chain(Nest& nest);

/// The reduction of a chain that runs over the Reduced axes.
const Reduction& outer_reduction(const Nest& nest);

}  // namespace tenun
