#pragma once

#include "passes/plan.h"

namespace tenun {

/// Gives each temporary of the plan its offset, so that two overlap only if no step lies within both their lifetimes.
void lay_out_arena(Plan& plan);

}  // namespace tenun
