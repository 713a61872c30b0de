#pragma once

#include <span>

#include "device/device.h"
#include "passes/plan.h"

namespace tenun {

/// For each of some consecutive steps of a plan, the earlier ones among them that write memory which it uses, or use
/// memory which it writes. Steps that no chain of these joins can run at once.
/// Needs: arenas laid out.
[[nodiscard]] Dependencies find_dependencies(const Plan& plan, std::span<const Plan::Step> steps);

}  // namespace tenun
