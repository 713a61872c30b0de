#include "passes/memory/slices/run.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "passes/memory/arguments.h"
#include "schedule/nest/accesses.h"

namespace tenun::slices {
namespace {

constexpr int64_t kShortAxis = 6;
constexpr double kMaxTableBytes = 4096;

Position whole_position(const Nest& nest) { return variables(extents_of(nest, row_major(nest.rank()))); }

Index index_of(const Index::Atom& atom) {
  return atom.dividend ? *atom.dividend / atom.bound : Index::variable(atom.variable, atom.bound);
}

/// The part of an index that moves by whole periods, and not with the axis.
Index whole_periods(const Index& index, int axis, int64_t period) {
  Index periods;
  for (const auto& [atom, coefficient] : index.summands()) {
    const Index part = index_of(atom);
    if (coefficient % period == 0 && !part.depends_on(axis)) periods = periods + part * (coefficient / period);
  }
  return periods + floor_div((index - periods * period).range().first, period);
}

/// Whether slices differ in no more than their offsets, but for a few at each end.
bool slices_are_alike(const Nest& nest, int axis, int64_t units) {
  constexpr int64_t kEnd = 2;
  const int64_t unit = nest.axes[axis].extent / units;
  Position middle = whole_position(nest);
  middle[axis] = Index::variable(axis, (units - 2 * kEnd) * unit) + kEnd * unit;
  const auto holds_amid = [&](const BoundsCheck& check) {
    const auto [least, greatest] = substitute(check.index, middle).range();
    return !check.index.depends_on(axis) || (units > 2 * kEnd && least >= 0 && greatest < check.extent);
  };
  return std::ranges::all_of(nest.terms, [&](const Term& term) {
    return (term.kind != Term::Kind::Position || !term.index.depends_on(axis)) &&
           std::ranges::all_of(term.bounds, holds_amid);
  });
}

/// The points of the axes that an index depends on.
double reach_of(const Nest& nest, const Index& index) {
  double points = 1;
  for (int axis = 0; axis < nest.rank(); ++axis)
    points *= index.depends_on(axis) ? static_cast<double>(nest.axes[axis].extent) : 1;
  return points;
}

/// False if the step cannot be cut along this axis.
bool add_uses(const Plan& plan, const Plan::Step& step, int axis, Run& run) {
  const Nest& nest = step.nest;
  const int unit = nest.rank();
  const int64_t length = nest.axes[axis].extent / run.units;
  Position position = whole_position(nest);
  position[axis] = Index::variable(unit, run.units) * length + Index::variable(axis, length);
  std::set<int> seen;
  for (int array = 0; array < std::ssize(nest.arrays); ++array) {
    const auto [allocation, offset] = step.arguments[array];
    Run::Use& use = run.uses[allocation];
    if (seen.insert(allocation).second) ++use.steps;
    ++use.arguments;
    use.is_written = use.is_written || nest.arrays[array].space == kernel::Space::Output;
    const int64_t bytes = size_of(nest.arrays[array].dtype);
    for (const Index* access : accesses(nest, array)) {
      const Index index = substitute(*access, position) + static_cast<int64_t>(offset) / bytes;
      if (index.divides(unit)) return false;
      int64_t stride = index.coefficient(unit);
      const double touched = std::min(reach_of(nest, *access) * static_cast<double>(bytes),
                                      static_cast<double>(plan.allocations[allocation].bytes));
      use.min_bytes = std::min(use.min_bytes, touched);
      // A small transform shares its loads and sums along such an axis.
      const bool is_shared = stride == 0 && touched > kMaxTableBytes && nest.axes_with(Role::Column).empty();
      if (is_shared && nest.axes[axis].extent <= kShortAxis) return false;
      if (stride == 0) use.repeated_bytes = std::max(use.repeated_bytes, touched);
      if (stride > 0) {
        const Index rest = index - Index::variable(unit, run.units) * stride;
        const int64_t period = stride * run.units;
        if ((rest - whole_periods(rest, axis, period) * period).range().second >= stride) stride = 0;
      }
      use.stride = use.element_bytes == 0 || use.stride == stride ? std::max<int64_t>(stride, 0) : 0;
      use.element_bytes = bytes;
    }
  }
  return true;
}

/// Narrows a step to `count` units from `first` on.
Plan::Step slice_of(Plan::Step step, int axis, int64_t units, int64_t first, int64_t count,
                    const std::function<Index(int, const Index&)>& relocate) {
  Nest& nest = step.nest;
  const int64_t unit = nest.axes[axis].extent / units;
  nest.axes[axis].extent = count * unit;
  Position position = whole_position(nest);
  position[axis] = position[axis] + first * unit;
  for (Term& term : nest.terms) {
    for (BoundsCheck& check : term.bounds) check.index = substitute(check.index, position);
    std::erase_if(term.bounds, [](const BoundsCheck& check) {
      return check.index.range().first >= 0 && check.index.range().second < check.extent;
    });
  }
  for (int array = 0; array < std::ssize(nest.arrays); ++array) {
    for (Index* index : accesses(nest, array)) *index = relocate(array, substitute(*index, position));
  }
  return step;
}

}  // namespace

std::optional<Run> extended(const Plan& plan, const Run& run, Run::Member member) {
  const Axis& axis = plan.steps[member.step].nest.axes[member.axis];
  Run result{run.members, common_divisor(run.units, axis.extent)};
  const bool is_parallel = axis.role == Role::Parallel || axis.role == Role::Row || axis.role == Role::Column;
  if (!is_parallel || result.units < 2 || plan.steps[member.step].nest.has_runtime_sizes) return std::nullopt;
  result.members.push_back(member);
  for (const auto [step, along] : result.members) {
    if (!slices_are_alike(plan.steps[step].nest, along, result.units) ||
        !add_uses(plan, plan.steps[step], along, result))
      return std::nullopt;
  }
  for (const auto& [allocation, use] : result.uses) {
    if (use.is_written && use.steps > 1 && use.stride == 0) return std::nullopt;
  }
  return result;
}

std::vector<Plan::Step> write_slices(Plan& plan, const Run& run, int64_t size, const std::vector<int>& local) {
  for (const int allocation : local) {
    const Run::Use& use = run.uses.at(allocation);
    Size& bytes = plan.allocations[allocation].bytes;
    const int64_t unit_bytes = use.stride * use.element_bytes;
    bytes = ceil_div(static_cast<int64_t>(bytes), unit_bytes * run.units) * unit_bytes * size;
  }
  std::vector<Plan::Step> steps;
  for (int64_t first = 0; first < run.units; first += size) {
    for (const auto [number, axis] : run.members) {
      const Plan::Step& whole = plan.steps[number];
      const auto is_local = [&](int array) { return std::ranges::count(local, whole.arguments[array].allocation) > 0; };
      const auto offset_of = [&](int array) {
        return static_cast<int64_t>(whole.arguments[array].offset) / size_of(whole.nest.arrays[array].dtype);
      };
      const auto relocate = [&, along = axis](int array, const Index& index) {
        if (!is_local(array)) return index;
        const int64_t stride = run.uses.at(whole.arguments[array].allocation).stride;
        const Index within = index + (offset_of(array) - first * stride);
        return within - whole_periods(within, along, stride * run.units) * (stride * (run.units - size));
      };
      Plan::Step step = slice_of(whole, axis, run.units, first, std::min(size, run.units - first), relocate);
      for (int array = 0; array < std::ssize(step.arguments); ++array) {
        Plan::Argument& argument = step.arguments[array];
        if (plan.allocations[argument.allocation].kind == Plan::Allocation::Kind::Parameters) continue;
        if (is_local(array)) argument.offset = 0;
        const int64_t bytes = size_of(step.nest.arrays[array].dtype);
        const auto elements = static_cast<int64_t>(plan.bytes_from(argument)) / bytes;
        int64_t& readable = step.nest.arrays[array].elements;
        if (readable > 0) readable = elements;
        argument.offset += rebase(step.nest, array, elements, 1) * bytes;
        // This much covers a panel's padding, and leaves the slices' nests equal.
        constexpr int64_t kPadding = 256;
        int64_t end = 0;
        for (const Index* index : accesses(step.nest, array)) end = std::max<Size>(end, index->range().second + 1);
        readable = std::min(readable, end + kPadding);
      }
      steps.push_back(std::move(step));
    }
  }
  return steps;
}

}  // namespace tenun::slices
