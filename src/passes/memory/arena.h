#pragma once

#include "passes/plan.h"

namespace tenun {

/// Gives each temporary of the plan its place, so that two overlap only if no step lies within both their lifetimes.
/// A further arena is opened where one would outgrow the target's largest buffer. On a GPU, small places rest for a
/// while before they are used again, so that steps which have nothing else in common can run at once.
/// Returns the bytes of each arena.
std::vector<size_t> lay_out_arenas(std::span<Plan::Allocation> allocations, std::span<const Plan::Step> steps,
                                   const Target& target);

}  // namespace tenun
