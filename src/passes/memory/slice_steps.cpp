#include "passes/memory/slice_steps.h"

#include <algorithm>

#include "passes/memory/arena.h"
#include "passes/memory/slices/run.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/expansion.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

using slices::Run;

/// The steps that a run may span, with those that it moves out of its way.
constexpr size_t kMaxSpan = 8;
constexpr int64_t kMaxSlices = 256;
/// A short last slice needs kernels of its own.
constexpr double kUnevenWorth = 0.8;

struct Choice {
  Run run;
  int64_t size = 0;  ///< The units of a slice.
  double gain = 0;   ///< In bytes that need not come from or go to memory.

  size_t end() const { return run.members.back().step + 1; }
};

class Slicer {
 public:
  Slicer(Plan& plan, const Target& target)
      : plan_(plan), target_(target), costs_(target), arguments_(plan.allocations.size()) {
    for (const Plan::Step& step : plan.steps) {
      for (const Plan::Argument& argument : step.arguments) ++arguments_[argument.allocation];
    }
  }

  /// Whether it has changed the plan.
  bool run() {
    const size_t count = plan_.steps.size();
    std::vector<Choice> choices(count);
    std::vector<double> gain_from(count + 1);
    for (size_t first = count; first-- > 0;) {
      gain_from[first] = gain_from[first + 1];
      for (Choice& choice : choices_from(first)) {
        if (choice.gain + gain_from[choice.end()] <= gain_from[first]) continue;
        gain_from[first] = choice.gain + gain_from[choice.end()];
        choices[first] = std::move(choice);
      }
    }
    if (gain_from[0] == 0) return false;
    std::vector<Plan::Step> steps;
    for (size_t first = 0; first < count;) {
      const Choice& choice = choices[first];
      for (const size_t end = choice.gain > 0 ? choice.end() : first + 1; first < end; ++first) {
        if (std::ranges::count(choice.run.members, first, &Run::Member::step) == 0)
          steps.push_back(std::move(plan_.steps[first]));
      }
      if (choice.gain == 0) continue;
      std::ranges::move(write_slices(plan_, choice.run, choice.size, locals(choice.run)), std::back_inserter(steps));
    }
    plan_.steps = std::move(steps);
    return true;
  }

 private:
  double cache_bytes() const { return static_cast<double>(costs_.caches.private_bytes); }
  double bytes_of(int allocation) const { return static_cast<double>(plan_.allocations[allocation].bytes); }

  std::vector<int> locals(const Run& run) const {
    std::vector<int> found;
    for (const auto& [allocation, use] : run.uses) {
      if (plan_.allocations[allocation].kind == Plan::Allocation::Kind::Temporary && use.stride > 0 &&
          use.arguments == arguments_[allocation]) {
        found.push_back(allocation);
      }
    }
    return found;
  }

  bool depends_on(const Plan::Step& step, const Run& run) const {
    for (size_t array = 0; array < step.arguments.size(); ++array) {
      const auto use = run.uses.find(step.arguments[array].allocation);
      if (use != run.uses.end() && (use->second.is_written || step.nest.arrays[array].space == kernel::Space::Output))
        return true;
    }
    return false;
  }

  /// Each slice of rows would compute an expansion again, and slices of columns would leave threads without a panel.
  bool stays_whole(const Plan::Step& step) const {
    return plan_.writes_precondition(step) || find_expansion(step.nest, target_);
  }

  std::optional<Run> joined(const Run& run, size_t step) const {
    for (int axis = 0; axis < plan_.steps[step].nest.rank(); ++axis) {
      if (std::optional<Run> longer = extended(plan_, run, {step, axis})) return longer;
    }
    return std::nullopt;
  }

  std::vector<Choice> choices_from(size_t first) const {
    const Plan::Step& step = plan_.steps[first];
    const auto is_large = [&](const Store& store) {
      return bytes_of(step.arguments[store.array].allocation) > cache_bytes();
    };
    if (plan_.is_preparing(step) || stays_whole(step) || std::ranges::none_of(step.nest.stores, is_large)) return {};
    std::vector<Choice> choices;
    for (int axis = 0; axis < step.nest.rank(); ++axis) {
      std::optional<Run> run = slices::extended(plan_, {}, {first, axis});
      for (size_t next = first + 1; run && next < std::min(first + kMaxSpan, plan_.steps.size()); ++next) {
        if (stays_whole(plan_.steps[next])) break;
        if (!depends_on(plan_.steps[next], *run)) continue;
        run = joined(*run, next);
        if (run) choices.push_back(best_size(*run));
      }
    }
    return choices;
  }

  Choice best_size(const Run& run) const {
    Choice best{run};
    for (int64_t slices = 2; slices <= std::min(run.units, kMaxSlices); ++slices) {
      const int64_t size = ceil_div(run.units, slices);
      if (ceil_div(run.units, size) != slices || !suits_vectors(run, size) || !feeds_threads(run, size)) continue;
      const double saved = gain(run, size) * (run.units % size == 0 ? 1 : kUnevenWorth);
      if (saved > best.gain) std::tie(best.size, best.gain) = std::pair(size, saved);
    }
    return best;
  }

  bool suits_vectors(const Run& run, int64_t size) const {
    const auto keeps_panels = [&](const Run::Member& member) {
      const Nest& nest = plan_.steps[member.step].nest;
      const Axis& axis = nest.axes[member.axis];
      if (axis.role != Role::Column) return true;
      const DType dtype = nest.terms[nest.reductions[0].factors[0]].dtype;
      const int64_t columns = axis.extent / run.units * size;
      const int64_t width = register_tile(target_, dtype, axis.extent).columns();
      return columns % width == 0 && register_tile(target_, dtype, columns).columns() == width;
    };
    // A slice of an inner dimension is many runs of memory.
    const auto has_long_runs = [&](const auto& entry) {
      const Run::Use& use = entry.second;
      return use.stride == 0 || bytes_of(entry.first) < cache_bytes() ||
             use.stride * size * use.element_bytes >= costs_.caches.min_run_bytes;
    };
    return std::ranges::all_of(run.members, keeps_panels) && std::ranges::all_of(run.uses, has_long_runs);
  }

  /// Threads share a scan, a scatter or a sort only by whole rows.
  bool feeds_threads(const Run& run, int64_t size) const {
    return std::ranges::all_of(run.members, [&](const Run::Member& member) {
      const Nest& nest = plan_.steps[member.step].nest;
      const int64_t rows = nest.points(nest.axes_with(Role::Parallel)) / run.units * size;
      return nest.axes_with(Role::Serial).empty() || rows >= target_.threads * costs_.tasks.per_thread;
    });
  }

  double gain(const Run& run, int64_t size) const {
    const double share = static_cast<double>(size) / static_cast<double>(run.units);
    const std::vector<int> local = locals(run);
    double passed = 0;
    double traffic = 0;
    double repeated = 0;
    for (const auto& [allocation, use] : run.uses) {
      const double bytes = use.min_bytes;
      repeated += use.repeated_bytes;
      if (use.stride == 0 || use.steps < 2) continue;
      passed = std::max(passed, bytes);
      // A store to memory first reads what it overwrites.
      traffic += bytes * (use.steps - 1 + (std::ranges::count(local, allocation) > 0 ? 2 : 0));
    }
    const double launches = static_cast<double>(run.members.size()) * costs_.launches.bytes;
    return traffic * (costs_.reread_share(passed) - costs_.reread_share(passed * share)) -
           (1 / share - 1) * (launches + costs_.launches.reread_weight * repeated * costs_.reread_share(repeated));
  }

  Plan& plan_;
  const Target& target_;
  CostModel costs_;
  std::vector<int> arguments_;  ///< By allocation, how many refer to it.
};

}  // namespace

void slice_steps(Plan& plan, const Target& target) {
  if (target.is_gpu() || plan.has_symbolic_bytes() || !Slicer(plan, target).run()) return;
  plan.arena_bytes = lay_out_arenas(plan.allocations, plan.steps, target);
}

}  // namespace tenun
