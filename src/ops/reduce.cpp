#include "ops/reduce.h"

#include "ops/movement.h"
#include "ops/primitives.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {

Tensor reduce(Aggregate aggregate, const Tensor& x, const std::vector<int>& dims, bool keep) {
  if (dims.empty()) return x;
  std::vector<bool> is_reduced(x.rank());
  for (const int dim : dims) {
    auto flag = is_reduced[normalize_dim(to_text(aggregate), dim, x.rank())];
    if (flag) throw UsageError("{}: the dimensions {} name one of {} twice", aggregate, dims, x);
    flag = true;
  }
  const size_t rank = keep ? x.rank() : x.rank() - dims.size();
  Shape shape;
  Contraction contraction{aggregate, {}, {{}}};
  for (int dim = 0; dim < x.rank(); ++dim) {
    Affine& position = contraction.maps[0].emplace_back(Affine{Sizes(rank + dims.size())});
    position.coefficients[is_reduced[dim] ? rank + contraction.reduced.size() : shape.size()] = 1;
    (is_reduced[dim] ? contraction.reduced : shape).push_back(x.dim(dim));
    if (is_reduced[dim] && keep) shape.push_back(1);
  }
  return prim::contract(std::move(shape), std::move(contraction), x);
}

Tensor count_true(const Tensor& flags, const std::vector<int>& dims, bool keep) {
  const DType ample = flags.elements() <= INT32_MAX ? DType::I32 : DType::I64;
  return prim::cast(sum(prim::cast(flags, ample), dims, keep), DType::I64);
}

Tensor require_all(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  const Tensor all = reduce(Aggregate::Min, holds, row_major(holds.rank()), false);
  return GraphBuilder::require(subject, all, std::move(failure));
}

}  // namespace tenun::ops
