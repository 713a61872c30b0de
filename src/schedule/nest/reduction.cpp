#include "schedule/nest/reduction.h"

#include <algorithm>

namespace tenun {

using kernel::Value;

TermId result_of(const Nest& nest, const Reduction& reduction) {
  const auto is_result = [&](const Term& term) {
    return term.kind == Term::Kind::Reduced && &nest.reductions[term.source] == &reduction;
  };
  return static_cast<TermId>(std::ranges::find_if(nest.terms, is_result) - nest.terms.begin());
}

DType accumulator_type(const Nest& nest, const Reduction& reduction) {
  return nest.terms[result_of(nest, reduction)].dtype;
}

Value start_total(LoopWriter& writer, const Nest& nest, const Reduction& reduction, int lanes) {
  const Scalar start = identity(reduction.aggregate, accumulator_type(nest, reduction));
  return writer.builder().variable(writer.builder().constant(start, lanes));
}

Value accumulate(LoopWriter& writer, const Reduction& reduction, Value total, Site& point) {
  const Value first = writer.evaluate(reduction.factors[0], point);
  if (reduction.factors.size() == 1) return writer.builder().compute(combiner(reduction.aggregate), {total, first});
  return writer.builder().fma(first, writer.evaluate(reduction.factors[1], point), total);
}

kernel::Value scan_lanes(Aggregate aggregate, kernel::Value vector) {
  kernel::Builder& builder = *vector.builder;
  const int lanes = vector.type.lanes;
  const kernel::Value neutral = builder.constant(identity(aggregate, vector.dtype()), lanes);
  for (int reach = 1; reach < lanes; reach *= 2) {
    std::vector<int> earlier(lanes);
    for (int lane = 0; lane < lanes; ++lane)
      earlier[lane] = (lane & reach) == 0 ? lane : lanes + lane / reach * reach - 1;
    vector = builder.compute(combiner(aggregate), {builder.shuffle(neutral, vector, earlier), vector});
  }
  return vector;
}

}  // namespace tenun
