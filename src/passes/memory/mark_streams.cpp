#include "passes/memory/mark_streams.h"

#include <map>

#include "schedule/cost/cost_model.h"

namespace tenun {
namespace {

/// The rows of one register tile share each load of their weights.
constexpr int64_t kMaxUses = 4;

/// Whether a sum of products reads about all of an argument that outlasts the run, and each element only once.
bool is_read_once(const Plan& plan, const Plan::Step& step, size_t array) {
  using Kind = Plan::Allocation::Kind;
  const Plan::Allocation& allocation = plan.allocations[step.arguments[array].allocation];
  const kernel::Array& type = step.nest.arrays[array];
  const bool lasts = allocation.kind == Kind::Input || allocation.kind == Kind::Prepared;
  if (!lasts || type.space != kernel::Space::Input || step.nest.axes_with(Role::Column).empty()) return false;
  double points = 1;
  for (const Axis& axis : step.nest.axes) points *= static_cast<double>(axis.typical_extent());
  const double uses = points * size_of(type.dtype) / static_cast<double>(allocation.bytes.estimate());
  return uses > 0.5 && uses <= kMaxUses;
}

}  // namespace

void mark_streams(Plan& plan, const Target& target) {
  if (target.is_gpu()) return;
  std::vector<kernel::Array*> arrays;
  std::map<int, int64_t> bytes_by_allocation;
  for (Plan::Step& step : plan.steps) {
    for (size_t array = 0; array < step.arguments.size(); ++array) {
      if (!is_read_once(plan, step, array)) continue;
      const int allocation = step.arguments[array].allocation;
      arrays.push_back(&step.nest.arrays[array]);
      bytes_by_allocation[allocation] = plan.allocations[allocation].bytes.estimate();
    }
  }
  int64_t total = 0;
  for (const auto& [allocation, bytes] : bytes_by_allocation) total += bytes;
  if (total <= CostModel(target).caches.uncached_bytes) return;
  for (kernel::Array* array : arrays) array->is_streamed = true;
}

}  // namespace tenun
