#pragma once

#include "passes/plan.h"

namespace tenun {

/// Gives each temporary of the plan its place, so that two overlap only if no step lies within both their lifetimes.
/// A further arena is opened where one would grow past `most_bytes`.
void lay_out_arenas(Plan& plan, size_t most_bytes);

}  // namespace tenun
