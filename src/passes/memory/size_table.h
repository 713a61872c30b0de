#pragma once

#include "passes/plan.h"

namespace tenun {

/// Has the plan's nests load their symbolic sizes from its table, and guards that the work which depends on them stays
/// near what the passes saw, since their choices were made on estimates.
/// Guarantees: no nest has a symbolic size.
void add_size_table(Plan& plan, const Target& target);

}  // namespace tenun
