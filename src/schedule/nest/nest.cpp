#include "schedule/nest/nest.h"

#include <algorithm>
#include <optional>

#include "platform/text.h"

namespace tenun {
namespace {

std::vector<Index*> indices_of(Nest& nest) {
  std::vector<Index*> indices;
  for (Term& term : nest.terms) {
    indices.push_back(&term.index);
    for (BoundsCheck& check : term.bounds) indices.push_back(&check.index);
  }
  for (Store& store : nest.stores) indices.push_back(&store.index);
  return indices;
}

/// Puts the axes `replacement` in the place of `count` axes from `first` on. `rewrite` is given the variables of the
/// former and returns the values of the latter.
template <typename Rewrite>
void replace_axes(Nest& nest, int first, int count, const std::vector<Axis>& replacement, const Rewrite& rewrite) {
  nest.axes.erase(nest.axes.begin() + first, nest.axes.begin() + first + count);
  nest.axes.insert(nest.axes.begin() + first, replacement.begin(), replacement.end());
  Position position;
  for (int axis = 0; axis < nest.rank(); ++axis) position.push_back(Index::variable(axis, nest.axes[axis].extent));
  const auto begin = position.begin() + first;
  const Position values = rewrite(Position(begin, begin + std::ssize(replacement)));
  position.insert(position.erase(begin, begin + std::ssize(replacement)), values.begin(), values.end());
  for (Index* index : indices_of(nest)) *index = substitute(*index, position);
}

/// An axis, and the extent of an inner part of it whose splitting off would simplify a quotient of the index.
std::optional<std::pair<int, Size>> helpful_split(const Nest& nest, const Index& index) {
  for (const auto& [quotient, multiple] : index.summands()) {
    if (!quotient.dividend) continue;
    for (const auto& [atom, coefficient] : quotient.dividend->summands()) {
      if (atom.dividend || atom.variable >= nest.rank()) continue;
      const std::optional<Size> inner = exact_quotient(quotient.bound, magnitude(coefficient));
      if (!inner) continue;
      const Axis& axis = nest.axes[atom.variable];
      const bool may_split = axis.role == Role::Parallel || axis.role == Role::Row || axis.role == Role::Reduced ||
                             axis.role == Role::Inner;
      if (may_split && exact_quotient(axis.extent, *inner) && 1 < *inner && *inner < axis.extent)
        return {{atom.variable, *inner}};
    }
    if (const auto split = helpful_split(nest, *quotient.dividend)) return split;
  }
  return std::nullopt;
}

bool split_once(Nest& nest) {
  for (const Index* index : indices_of(nest)) {
    const auto split = helpful_split(nest, *index);
    if (!split) continue;
    const Axis whole = nest.axes[split->first];
    const Size inner = split->second;
    replace_axes(nest, split->first, 1, {{whole.extent / inner, whole.role}, {inner, whole.role}},
                 [&](const Position& parts) { return Position{parts[0] * inner + parts[1]}; });
    return true;
  }
  return false;
}

void merge_with_next(Nest& nest, int axis) {
  const Axis outer = nest.axes[axis];
  const Axis inner = nest.axes[axis + 1];
  const auto as_one = [&](const Index* index) {
    return !index->divides(axis) && !index->divides(axis + 1) &&
           is_identical(index->coefficient(axis), index->coefficient(axis + 1) * inner.extent);
  };
  if (outer.role != inner.role || !std::ranges::all_of(indices_of(nest), as_one)) return;
  replace_axes(nest, axis, 2, {{outer.extent * inner.extent, outer.role}},
               [](const Position& merged) { return Position{0, merged[0]}; });
}

void add_term_variables(const Index& index, std::vector<TermId>& terms) {
  for (const auto& [atom, coefficient] : index.summands()) {
    if (atom.dividend) add_term_variables(*atom.dividend, terms);
    if (atom.variable >= kTermVariables) terms.push_back(atom.variable - kTermVariables);
  }
}

std::string print(const Term& term) {
  std::string line;
  switch (term.kind) {
    case Term::Kind::Constant: return text("constant {} {:#x}", term.dtype, term.bits);
    case Term::Kind::Position: return text("position {} {}", term.dtype, term.index);
    case Term::Kind::Reduced: return text("reduced {} #{}", term.dtype, term.source);
    case Term::Kind::Compute: return text("{} {} {}", term.op, term.dtype, term.operands);
    case Term::Kind::InBounds: line = "true"; break;
    case Term::Kind::Load: line = text("load @{}[{}]", term.source, term.index); break;
  }
  for (const auto& [index, extent] : term.bounds) line += text(" if {} < {}", index, extent);
  return line;
}

}  // namespace

std::vector<int> Nest::axes_with(Role role) const {
  std::vector<int> found;
  for (int axis = 0; axis < rank(); ++axis) {
    if (axes[axis].role == role) found.push_back(axis);
  }
  return found;
}

Size Nest::points(const std::vector<int>& among) const {
  Size count = 1;
  for (const int axis : among) count *= axes[axis].extent;
  return count;
}

std::vector<TermId> Nest::needed_by(const std::vector<TermId>& roots) const {
  std::vector<bool> seen(terms.size());
  std::vector<TermId> needed;
  for (std::vector<TermId> waiting = roots; !waiting.empty();) {
    const TermId id = waiting.back();
    waiting.pop_back();
    if (seen[id]) continue;
    seen[id] = true;
    needed.push_back(id);
    waiting.insert(waiting.end(), terms[id].operands.begin(), terms[id].operands.end());
    add_term_variables(terms[id].index, waiting);
    for (const BoundsCheck& check : terms[id].bounds) add_term_variables(check.index, waiting);
  }
  return needed;
}

std::vector<TermId> Nest::all_factors() const {
  std::vector<TermId> factors;
  for (const Reduction& each : reductions) factors.insert(factors.end(), each.factors.begin(), each.factors.end());
  return factors;
}

void simplify_axes(Nest& nest) {
  if (nest.routine) return;
  while (split_once(nest)) {
  }
  for (int axis = nest.rank() - 2; axis >= 0; --axis) merge_with_next(nest, axis);
}

std::string to_text(const Nest& nest) {
  constexpr std::array<std::string_view, 11> kRoles = {"parallel", "row", "column", "reduced", "inner", "serial",
                                                       "query",    "key", "depth",  "width",   "matrix"};
  std::string lines;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    const auto [extent, role, size, estimate] = nest.axes[axis];
    lines += text("i{} < {}{} {}\n", axis, size == kNoTerm ? "" : text("%{} ~ {} <= ", size, estimate), extent,
                  kRoles[static_cast<size_t>(role)]);
  }
  for (size_t id = 0; id < nest.arrays.size(); ++id) lines += text("@{} = {}\n", id, nest.arrays[id]);
  for (size_t id = 0; id < nest.terms.size(); ++id) lines += text("%{} = {}\n", id, print(nest.terms[id]));
  for (size_t id = 0; id < nest.reductions.size(); ++id) {
    const auto& [aggregate, factors, over, allows_tf32] = nest.reductions[id];
    lines += text("#{} = {} {} over {}{}\n", id, aggregate, factors, kRoles[static_cast<size_t>(over)],
                  allows_tf32 ? " tf32" : "");
  }
  if (nest.has_sparse_factor) lines += "sparse\n";
  if (nest.support != kNoTerm) lines += text("support %{}\n", nest.support);
  if (nest.ordering) {
    const auto& [method, key, first, count, scratch, tasks, starts] = *nest.ordering;
    lines += text("order by %{} {} first %{} count %{} scratch @{} tasks {} starts %{} %{}\n", key, method, first,
                  count, scratch, tasks, starts[0], starts[1]);
  }
  if (nest.routine) {
    const auto& [function, options, arguments, results, limits] = *nest.routine;
    lines += text("{} {} of {} gives {} within {}\n", function, options, arguments, results, limits);
  }
  for (const auto& [array, index, value, condition] : nest.stores) {
    lines += text("store @{}[{}] %{}{}\n", array, index, value, condition == kNoTerm ? "" : text(" if %{}", condition));
  }
  return lines;
}

}  // namespace tenun
