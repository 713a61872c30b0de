#include "schedule/nest/nested_reduction.h"

#include <algorithm>

#include "schedule/nest/accesses.h"

namespace tenun {
namespace {

bool reads_a_reduction(const Nest& nest, TermId root) {
  return std::ranges::any_of(nest.needed_by({root}),
                             [&](TermId id) { return nest.terms[id].kind == Term::Kind::Reduced; });
}

}  // namespace

bool has_nested_reduction(const Nest& nest) { return std::ranges::any_of(nest.reductions, &Reduction::is_inner); }

const Reduction& outer_reduction(const Nest& nest) {
  return *std::ranges::find(nest.reductions, false, &Reduction::is_inner);
}

bool arrange_nested_reduction(Nest& nest) {
  if (std::ranges::count(nest.reductions, false, &Reduction::is_inner) != 1) return false;
  const std::vector<TermId> outer = outer_reduction(nest).factors;
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const std::vector<int> column = nest.axes_with(Role::Column);
  if (outer.size() != column.size() + 1 || (outer.size() == 2 && reads_a_reduction(nest, outer[1]))) return false;
  std::vector<TermId> across;  // The inner factors that run along the Reduced axes.
  for (auto& [aggregate, factors, is_inner] : nest.reductions) {
    if (!is_inner) continue;
    if (varies(nest, {factors[0]}, reduced)) std::swap(factors[0], factors[1]);
    if (varies(nest, {factors[0]}, reduced) || varies(nest, {factors[0]}, column) || varies(nest, {factors[1]}, column))
      return false;
    across.push_back(factors[1]);
  }
  const auto is_row = [&](int axis) {
    return std::ranges::none_of(across, [&](TermId factor) { return varies(nest, {factor}, {axis}); });
  };
  for (const int axis : nest.axes_with(Role::Parallel)) {
    if (column.empty() && is_row(axis)) nest.axes[axis].role = Role::Row;
  }
  const std::vector<int> rows = nest.axes_with(Role::Row);
  return !rows.empty() && std::ranges::all_of(rows, is_row);
}

}  // namespace tenun
