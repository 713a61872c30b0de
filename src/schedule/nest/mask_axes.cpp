#include "schedule/nest/mask_axes.h"

#include <algorithm>

#include "graph/evaluate.h"

namespace tenun {
namespace {

class Masker {
 public:
  explicit Masker(Nest& nest) : nest_(nest) {}

  void run() {
    for (TermId id = 0; id < std::ssize(nest_.terms); ++id) {
      if (nest_.terms[id].kind != Term::Kind::Load) continue;
      const std::vector<BoundsCheck> bounds = bounds_of([&](int axis) { return depends_on(id, axis); });
      nest_.terms[id].bounds.insert(nest_.terms[id].bounds.end(), bounds.begin(), bounds.end());
    }
    for (Reduction& reduction : nest_.reductions) {
      const TermId inside = all_inside([&](int axis) { return nest_.axes[axis].role == reduction.over; });
      if (inside == kNoTerm) continue;
      for (TermId& factor : reduction.factors) {
        const DType dtype = nest_.terms[factor].dtype;
        const TermId neutral = nest_.add({.dtype = dtype, .bits = identity(reduction.aggregate, dtype).bits});
        factor = nest_.add({Term::Kind::Compute, dtype, Op::Select, {inside, factor, neutral}});
      }
    }
    for (Store& store : nest_.stores) {
      const TermId inside = all_inside([&](int axis) { return runs_along(store, axis); });
      if (inside == kNoTerm) continue;
      store.condition = store.condition == kNoTerm
                            ? inside
                            : nest_.add({Term::Kind::Compute, DType::Bool, Op::And, {inside, store.condition}});
    }
    for (Axis& axis : nest_.axes) axis.size = kNoTerm;
  }

 private:
  bool depends_on(TermId id, int axis) const {
    return std::ranges::any_of(nest_.needed_by({id}),
                               [&](TermId each) { return nest_.terms[each].index.depends_on(axis); });
  }

  bool runs_along(const Store& store, int axis) const {
    const Role role = nest_.axes[axis].role;
    if (role != Role::Query && role != Role::Key) return role != Role::Reduced && role != Role::Inner;
    const auto is_sum_over_axis = [&](TermId id) {
      const Term& term = nest_.terms[id];
      return term.kind == Term::Kind::Reduced && nest_.reductions[term.source].over == role;
    };
    return std::ranges::none_of(nest_.needed_by({store.value}), is_sum_over_axis);
  }

  std::vector<BoundsCheck> bounds_of(const std::function<bool(int)>& concerns) const {
    std::vector<BoundsCheck> bounds;
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      const auto [extent, role, size, estimate] = nest_.axes[axis];
      if (size == kNoTerm || !concerns(axis)) continue;
      bounds.push_back(
          {Index::variable(kTermVariables + size, extent + 1) - 1 - Index::variable(axis, extent), extent});
    }
    return bounds;
  }

  TermId all_inside(const std::function<bool(int)>& concerns) {
    std::vector<BoundsCheck> bounds = bounds_of(concerns);
    return bounds.empty()
               ? kNoTerm
               : nest_.add({.kind = Term::Kind::InBounds, .dtype = DType::Bool, .bounds = std::move(bounds)});
  }

  Nest& nest_;
};

}  // namespace

void mask_axes(Nest& nest) { Masker(nest).run(); }

}  // namespace tenun
