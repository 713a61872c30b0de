#include "execute/stage_cuts.h"

#include <algorithm>

#include "platform/error.h"

namespace tenun {
namespace {

/// A long plan is cut into stages of about this much `work_of`, between which Ctrl-C is heeded. It is some hundredths
/// of a second. A GPU must be waited for there, so its stages take milliseconds even on the fastest.
double stage_work(const Target& target) { return target.is_gpu() ? 0x1p39 : 0x1p31; }

/// Roughly, as multiply-adds of a matmul.
double work_of(const Nest& nest) {
  constexpr double kOutsideMatmuls = 32;
  double points = nest.axes_with(Role::Column).empty() ? kOutsideMatmuls : 1;
  for (const Axis& axis : nest.axes) points *= static_cast<double>(axis.typical_extent());
  return points;
}

}  // namespace

StageCuts cut_into_stages(const Plan& plan, const Target& target, const std::function<bool(size_t)>& runs_alone) {
  const size_t count = plan.steps.size();
  size_t precondition_steps = 0;
  for (size_t step = 0; step < count; ++step) {
    if (plan.writes_precondition(plan.steps[step])) precondition_steps = step + 1;
  }
  const auto overwrites = [&](const Plan::Step& step) { return plan.overwrites_input(step); };
  const size_t harmless_steps = std::ranges::find_if(plan.steps, overwrites) - plan.steps.begin();
  if (harmless_steps < precondition_steps)
    throw InternalError("a plan overwrites an input before it checks its preconditions");
  // A plan that overwrites nothing is checked at its end, so that a GPU does not idle amid it.
  if (precondition_steps > 0 && harmless_steps == count) precondition_steps = count;

  const auto is_shared = [&](size_t step) { return !runs_alone(step) && !plan.is_preparing(plan.steps[step]); };
  StageCuts cuts;
  double work = 0;  // Since the last pause.
  for (size_t step = 0; step < count; ++step) {
    const bool pauses = work >= stage_work(target);
    if (pauses) {
      cuts.pauses.push_back(cuts.steps.size());
      work = 0;
    }
    const bool joins = step > 0 && step != precondition_steps && !pauses && is_shared(step - 1) && is_shared(step);
    if (!joins) cuts.steps.push_back({step, 0});
    ++cuts.steps.back().count;
    work += work_of(plan.steps[step].nest);
    cuts.work += work_of(plan.steps[step].nest);
    if (step < precondition_steps) cuts.checked = cuts.steps.size();
  }
  const auto is_harmless = [&](StageCuts::Steps steps) { return steps.first + steps.count <= harmless_steps; };
  cuts.harmless = std::ranges::count_if(cuts.steps, is_harmless);
  return cuts;
}

}  // namespace tenun
