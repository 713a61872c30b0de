#pragma once

#include <vector>

#include "kernel/target.h"
#include "passes/optimizations.h"
#include "schedule/nest/lower.h"

namespace tenun {

/// Puts roots into groups, so that the values between them stay in registers. A root joins the kernel of its latest
/// operand where it reads that element for element, which gives contractions their epilogues, or else a kernel that
/// reads the same memory in the same way.
/// Needs:      layouts chosen.
/// Guarantees: each root that is read or is an output, and is not empty, is in one group. A group reads only earlier
///             ones, and has no more arrays than a kernel can take.
std::vector<Group> fuse(const Graph& graph, const std::vector<bool>& is_root, const Target& target,
                        Optimizations enabled);

}  // namespace tenun
