#include "passes/memory/size_table.h"

#include "schedule/cost/cost_model.h"
#include "schedule/nest/runtime_sizes.h"

namespace tenun {
namespace {

/// A plan serves until its varying work has grown or shrunk by this factor.
constexpr int64_t kRange = 2;
/// A change within this share of the fixed work does not count.
constexpr int64_t kNegligible = 16;

/// In multiply-adds.
Size work_of(const Plan& plan, const Plan::Step& step, const Target& target) {
  Size work = step.nest.points(row_major(step.nest.rank()));
  for (const Plan::Argument& argument : step.arguments)
    work += plan.allocations[argument.allocation].bytes * (CostModel(target).rates.element_fmas / size_of(DType::F32));
  return work;
}

void guard_work(const Plan& plan, const Target& target) {
  Size varying = 0;
  int64_t fixed = 0;
  for (const Plan::Step& step : plan.steps) {
    const Size work = work_of(plan, step, target);
    if (work.is_symbolic()) varying += work;
    fixed += work.is_symbolic() ? 0 : work.present();
  }
  // Nor does one that takes less than about ten microseconds a step.
  constexpr int64_t kSmallStep = int64_t{1} << 20;
  const int64_t slack = fixed / kNegligible + kSmallStep * std::ssize(plan.steps) / kNegligible;
  guard(varying <= kRange * varying.present() + slack);
  guard(varying >= varying.present() / (kRange * kRange) - slack);
}

}  // namespace

void add_size_table(Plan& plan, const Target& target) {
  if (plan.has_symbolic_bytes()) guard_work(plan, target);
  const auto table = static_cast<int>(plan.allocations.size());
  for (Plan::Step& step : plan.steps) {
    const Sizes sizes = load_sizes_at_run_time(step.nest, target);
    if (sizes.empty()) continue;
    step.arguments.push_back({table, plan.sizes.size() * sizeof(int64_t)});
    plan.sizes.insert(plan.sizes.end(), sizes.begin(), sizes.end());
    if (target.is_gpu()) plan.sizes.resize(round_up(std::ssize(plan.sizes), target.lanes(DType::I64)));
  }
  if (!plan.sizes.empty())
    plan.allocations.push_back({Plan::Allocation::Kind::Sizes, plan.sizes.size() * sizeof(int64_t)});
}

}  // namespace tenun
