#include "ops/reduce.h"

#include "ops/arithmetic.h"
#include "ops/movement.h"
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

// No contraction aggregates so. Each round cuts a dimension into parts, and folds those onto each other.
Tensor reduce_xor(Tensor x, const std::vector<int>& dims, bool keep) {
  constexpr int64_t kMaxParts = 16;
  const Shape result = reduce(Aggregate::Max, x, dims, keep).shape();
  if (x.elements() == 0) return zeros(x.dtype(), result);
  for (const int dim : dims) {
    while (x.dim(dim) > 1) {
      const Size parts = std::min<Size>(x.dim(dim), kMaxParts);
      const Size length = ceil_div(x.dim(dim), parts);
      Shape whole = x.shape();
      whole[dim] = parts * length;
      const Tensor padded = prim::pad(x, whole, Sizes(x.rank()), {x.dtype(), 0});
      x = slice(padded, dim, 0, length);
      for (int64_t part = 1; part < parts; ++part) x = binary(Op::Xor, x, slice(padded, dim, part * length, length));
    }
  }
  return reshape(x, result);
}

Tensor require_all(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  const Tensor all = reduce(Aggregate::Min, holds, row_major(holds.rank()), false);
  return GraphBuilder::require(subject, all, std::move(failure));
}

}  // namespace tenun::ops
