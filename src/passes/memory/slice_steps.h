#pragma once

#include "passes/plan.h"

namespace tenun {

/// On a CPU, runs neighbouring steps slice by slice where they pass on more than the cache holds, as a convolution does
/// to its batch norm, or Winograd's transforms to their matmul. What only they use takes the room of one slice.
/// Needs:      a whole plan. One with symbolic sizes is left as it is.
/// Guarantees: the same results up to rounding, and arenas laid out anew.
void slice_steps(Plan& plan, const Target& target);

}  // namespace tenun
