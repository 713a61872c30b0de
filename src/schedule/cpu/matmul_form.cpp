#include "schedule/cpu/matmul_form.h"

#include <algorithm>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"
#include "schedule/schedule.h"

namespace tenun::cpu {
namespace {

const Term& factor_of(const Nest& nest, size_t factor) { return nest.terms[nest.reductions[0].factors[factor]]; }

int64_t typical_points(const Nest& nest, Role role) {
  return element_count(typical_extents(nest, nest.axes_with(role)));
}

bool is_plain_load(const Term& term) { return term.kind == Term::Kind::Load && term.bounds.empty(); }

bool lies_in_panels(const Nest& nest, int64_t width, int64_t group) {
  const Term& factor = factor_of(nest, 1);
  if (!is_plain_load(factor)) return false;
  const int column = nest.axes_with(Role::Column)[0];
  const int lane = nest.rank();
  Position position = variables(extents_of(nest, row_major(nest.rank())));
  position[column] =
      Index::variable(column, ceil_div(nest.axes[column].extent, width)) * width + Index::variable(lane, width);
  const Index index = substitute(factor.index, position);
  if (!is_plain(index) || index.coefficient(lane) != group) return false;
  std::vector<int> steps = nest.axes_with(Role::Reduced);
  if (group > 1) {
    if (index.coefficient(steps.back()) != 1) return false;
    steps.pop_back();
  }
  int64_t stride = width * group;
  for (auto axis = steps.rbegin(); axis != steps.rend(); stride *= nest.axes[*axis++].extent) {
    if (index.coefficient(*axis) != stride) return false;
  }
  return index.range().second < nest.arrays[factor.source].elements;
}

/// Makes both factors zero past the end of an axis, and reads no memory there.
void pad_with_zeros(Nest& nest, int axis) {
  const Axis along = nest.axes[axis];
  BoundsCheck exists{Index::variable(axis, along.extent), along.extent};
  if (along.varies()) exists.index = Index::variable(kTermVariables + along.size, along.extent + 1) - 1 - exists.index;
  const auto is_guarded = [&](TermId id) {
    return nest.terms[id].kind == Term::Kind::Load && varies(nest, {id}, {axis});
  };
  for (const TermId id : nest.needed_by(nest.reductions[0].factors)) {
    if (is_guarded(id)) nest.terms[id].bounds.push_back(exists);
  }
  for (TermId& factor : nest.reductions[0].factors) {
    if (is_guarded(factor)) continue;
    const DType dtype = nest.terms[factor].dtype;
    const TermId inside = nest.add({.kind = Term::Kind::InBounds, .dtype = DType::Bool, .bounds = {exists}});
    const TermId zero = nest.add({.kind = Term::Kind::Constant, .dtype = dtype});
    factor = nest.add({Term::Kind::Compute, dtype, Op::Select, {inside, factor, zero}});
  }
}

/// Splits a last Reduced axis of `group` positions off the innermost one that has whole groups, or else off the
/// longest.
void split_off_groups(Nest& nest, int64_t group) {
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  if (nest.axes[reduced.back()].factor() == group) return;
  const auto has_whole_groups = [&](int axis) { return nest.axes[axis].factor() % group == 0; };
  const int axis = std::ranges::max(reduced, {}, [&](int each) {
    return std::pair(has_whole_groups(each), has_whole_groups(each) ? each : nest.axes[each].typical_extent());
  });
  if (!has_whole_groups(axis)) pad_with_zeros(nest, axis);

  Axis& groups = nest.axes[axis];
  if (groups.varies()) {
    const Index size = Index::variable(kTermVariables + groups.size, groups.extent + 1);
    groups.size = nest.add({.kind = Term::Kind::Position, .dtype = DType::I64, .index = (size + group - 1) / group});
    groups.estimate = ceil_div(groups.estimate, group);
  }
  groups.extent = ceil_div(groups.extent, group);
  nest.axes.push_back({group, Role::Reduced});
  Position position = variables(extents_of(nest, row_major(nest.rank())));
  position[axis] = position[axis] * group + position.back();
  for (Term& term : nest.terms) {
    term.index = substitute(term.index, position);
    for (BoundsCheck& check : term.bounds) check.index = substitute(check.index, position);
  }
}

bool lies_in_rows(const MatmulForm& form, const CostModel& costs) {
  const Term& factor = factor_of(form.nest, 0);
  if (!is_plain_load(factor) || factor.dtype != form.step_types[0] || form.step_axes.size() != 1) return false;
  // Rows that are a large power of two apart would compete for a few of the cache's sets.
  const int row = form.nest.axes_with(Role::Row).back();
  const bool is_crowded = factor.index.coefficient(row) * size_of(factor.dtype) % costs.caches.aliasing_bytes == 0;
  // That does no harm to an expansion, whose task reads them once.
  const bool is_harmless = form.nest.axes[row].extent == 1 || form.expansion.depth > 0;
  return is_plain(factor.index) && form.lies_in_groups(0) && (!is_crowded || is_harmless);
}

/// Fewer rows are all zero more often, but the sums must still cover the multiply-adds that are under way. One row is
/// enough if it can span several panels.
void choose_skipping(MatmulForm& form, const CostModel::Core& core) {
  RegisterTile& tile = form.registers;
  const Axis& columns = form.nest.axes[form.nest.axes_with(Role::Column)[0]];
  const auto under_way = static_cast<int64_t>(core.fmas_per_cycle) * core.fma_latency;
  const int64_t panels = ceil_div(under_way, tile.vectors);
  const bool has_single_rows = !columns.varies() && ceil_div(columns.extent, tile.columns()) % panels == 0;
  // Neighbouring pixels tend to be zero together, but neighbouring channels do not.
  form.skips_zeros = has_single_rows || form.lies_in_groups(0);
  if (form.skips_zeros) tile.rows = std::min<int>(tile.rows, ceil_div(3 * under_way / 2, tile.vectors));
  if (has_single_rows) tile.vectors *= static_cast<int>(panels);
}

}  // namespace

MatmulForm::MatmulForm(Nest original, const Target& target)
    : nest(std::move(original)), accumulator(accumulator_type(nest, nest.reductions[0])) {
  const CostModel costs(target);
  const bool has_few_rows = typical_points(nest, Role::Row) <= costs.rates.memory_bound_rows;
  for (Axis& axis : nest.axes) {
    const bool keeps_estimate = has_few_rows && axis.role == Role::Row;
    if (axis.varies() && !keeps_estimate) axis.estimate = kMiddlingExtent;
  }
  registers = register_tile(target, accumulator, typical_points(nest, Role::Column));
  if (nest.axes_with(Role::Row).empty()) nest.axes.push_back({1, Role::Row});
  const DType left = factor_of(nest, 0).dtype;
  const DType right = factor_of(nest, 1).dtype;
  if (!lies_in_panels(nest, registers.columns(), 1))
    group = dot_length(target, left, right, accumulator, typical_points(nest, Role::Reduced));
  if (const auto dot = instruction_for(target, left, right, accumulator); dot && group > 1) {
    step_types = {dot->left, dot->right};
    split_off_groups(nest, group);
  }
  step_axes = nest.axes_with(Role::Reduced);
  if (group > 1) step_axes.pop_back();
  if (group == 1) expansion = find_expansion(nest, target).value_or(Expansion());
  has_panels = lies_in_panels(nest, registers.columns(), group);
  is_packed = has_panels && (right == step_types[1] || has_few_rows);
  is_direct = lies_in_rows(*this, costs);
  is_streaming = is_packed && has_few_rows;
  panel_width = registers.columns();
  if (nest.has_sparse_factor && !has_few_rows && group == 1 && is_float(accumulator))
    choose_skipping(*this, costs.core);
}

bool MatmulForm::lies_in_groups(size_t factor) const {
  const int step = step_axes.back();
  const auto is_consecutive = [&](const Term* load) {
    const Index& index = load->index;
    return index.coefficient(step) == group && !index.divides(step) &&
           (group == 1 || index.coefficient(group_axis()) == 1);
  };
  const auto is_fixed = [&](const Term* load) {
    return !load->index.depends_on(step) && !load->index.depends_on(group_axis());
  };
  std::vector<const Term*> loads = loads_of(nest, {nest.reductions[0].factors[factor]});
  std::erase_if(loads, is_fixed);
  return !loads.empty() && std::ranges::all_of(loads, is_consecutive);
}

}  // namespace tenun::cpu
