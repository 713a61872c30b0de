#include "schedule/nest/attention.h"

#include <algorithm>

#include "schedule/nest/reduction.h"

namespace tenun {
namespace {

using kernel::Value;

/// The factor as it was before `mask_axes`.
TermId unmasked(const Nest& nest, TermId factor) {
  const Term& term = nest.terms[factor];
  const bool is_masked = term.op == Op::Select && nest.terms[term.operands[0]].kind == Term::Kind::InBounds;
  return is_masked ? term.operands[1] : factor;
}

}  // namespace

bool is_attention(const Nest& nest) { return !nest.axes_with(Role::Key).empty(); }

AttentionNest::AttentionNest(const Nest& whole)
    : nest(whole),
      batch(nest.axes_with(Role::Parallel)),
      queries(nest.axes_with(Role::Query)),
      key(nest.axes_with(Role::Key)[0]) {
  const int depth = nest.axes_with(Role::Depth)[0];
  const int width = nest.axes_with(Role::Width)[0];
  for (const Store& store : nest.stores) {
    if (!store.index.depends_on(depth) && !store.index.depends_on(width)) row_stores.push_back(&store);
  }
  for (const Reduction& reduction : nest.reductions) {
    const TermId result = result_of(nest, reduction);
    if (reduction.over == Role::Depth || reduction.over == Role::Width) {
      products.push_back({&reduction, result, reduction.over == Role::Depth ? depth : width});
    } else if (reduction.aggregate == Aggregate::Max) {
      maximum = &reduction;
      score = unmasked(nest, reduction.factors[0]);
    } else if (reduction.factors.size() == 1) {
      total = &reduction;
      power = unmasked(nest, reduction.factors[0]);
    } else {
      const Store& store = *std::ranges::find_if(
          nest.stores, [&](const Store& each) { return std::ranges::count(nest.needed_by({each.value}), result) > 0; });
      sums.push_back({&reduction, result, store.index.depends_on(depth) ? depth : width, &store});
    }
  }
}

bool AttentionNest::has_sum_over(Role role) const {
  return std::ranges::any_of(sums, [&](const Sum& sum) { return sum.reduction->over == role; });
}

TermId AttentionNest::wide_weight(const Sum& sum) const {
  const Term& term = nest.terms[sum.weight()];
  return term.op == Op::Cast ? term.operands[0] : sum.weight();
}

void AttentionNest::set_softmax(Site& site, Value greatest, Value sum) const {
  site.values[result_of(nest, *maximum)] = greatest;
  if (sum) site.values[result_of(nest, *total)] = sum;
}

Value AttentionNest::rescaling(LoopWriter& writer, Value before, Value after) const {
  Site site = writer.origin();
  site.values[score] = before;
  set_softmax(site, after);
  return writer.evaluate(power, site);
}

Value AttentionNest::is_needed(LoopWriter& writer, Site base, const Index& last_query, const Index& first_key) const {
  if (nest.support == kNoTerm) return writer.builder().constant({DType::Bool, 1});
  base.position[queries.back()] = last_query;
  base.position[key] = first_key;
  return writer.evaluate(nest.support, base);
}

}  // namespace tenun
