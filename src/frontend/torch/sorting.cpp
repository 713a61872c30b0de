// Sorting, searching, and order statistics.

#include "ops/sorting.h"

#include <ATen/native/TypeProperties.h>

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/primitives.h"
#include "ops/selection.h"

namespace tenun::bridge {
namespace {

/// The first argument, unless it holds Bools, of which PyTorch takes no order statistics.
Tensor numbers_of(const Call& call) {
  Tensor x = call.value(0);
  if (computable(x.dtype()) == DType::Bool) throw Unsupported();
  return x;
}

void sort(Call& call) {
  const auto [values, positions] = ops::sort(call.value(0), call.integer(2), call.flag(3));
  call.give_like(values, call.tensor(0));
  call.give_like(positions, call.tensor(0));
}

void topk(Call& call) {
  const auto [values, positions] = ops::top(numbers_of(call), call.integer(2), call.flag(3), call.integer(1));
  call.give(values);
  call.give(positions);
}

/// Gives the element that `choose` takes along a dimension. The last two arguments are `dim` and `keepdim`.
void give_chosen(Call& call, const Tensor& x, const auto& choose) {
  const Tensor vector = ops::at_least_a_vector(x);
  const int dim = ops::normalize_dim("dim", call.integer(call.size() - 2), vector.rank());
  if (vector.dim(dim) == 0) throw Unsupported();
  const ops::Sorted chosen = choose(vector, dim);
  const bool keeps = call.flag(call.size() - 1) && x.rank() > 0;
  for (const Tensor& result : {chosen.values, chosen.positions})
    call.give(keeps ? result : ops::select(result, dim, 0));
}

void kthvalue(Call& call) {
  const int64_t k = call.integer(1);
  give_chosen(call, numbers_of(call), [&](const Tensor& x, int dim) {
    if (k < 1 || k > x.dim(dim)) throw Unsupported();
    return ops::order_statistic(x, dim, k - 1);
  });
}

template <bool kSkipsNan>
void median(Call& call) {
  const auto choose = [](const Tensor& x, int dim) { return ops::median(x, dim, kSkipsNan); };
  const Tensor x = numbers_of(call);
  if (call.size() > 1) return give_chosen(call, x, choose);
  if (x.elements() == 0) throw Unsupported();
  call.give(ops::reshape(choose(ops::flatten(x), 0).values, {}));
}

/// Searches the argument at `boundaries` for the other of the first two, which may be a number.
void search(Call& call, size_t boundaries, bool right, const Tensor& sorter = {}) {
  const c10::IValue& wanted = call[1 - boundaries];
  at::native::ResultTypeState types = at::native::update_result_type_state(call.tensor(boundaries), {});
  types = wanted.isTensor() ? at::native::update_result_type_state(wanted.toTensor(), types)
                            : at::native::update_result_type_state(wanted.toScalar(), types);
  const DType dtype = computable(to_dtype(at::native::result_type(types)));
  if (dtype == DType::Bool) throw Unsupported();
  Tensor sorted = prim::cast(call.value(boundaries), dtype);
  if (sorter) {
    if (sorter.type() != ValueType{DType::I64, sorted.shape()}) throw Unsupported();
    sorted = ops::gather(sorted, -1, sorter);
  }
  const Tensor values = wanted.isTensor() ? prim::cast(read(wanted.toTensor()), dtype)
                                          : prim::parameter(to_element(wanted.toScalar(), dtype));
  call.give(prim::cast(ops::search_sorted(sorted, values, right), call.flag(2) ? DType::I32 : DType::I64));
}

void searchsorted(Call& call) {
  const bool says_right = call.has(4) && call.string(4) == "right";
  if (call.has(4) && !says_right && (call.string(4) != "left" || call.flag(3))) throw Unsupported();
  search(call, 0, call.flag(3) || says_right, call.value(5));
}

void bucketize(Call& call) {
  if (call.tensor(1).dim() != 1) throw Unsupported();
  search(call, 1, call.flag(3));
}

/// Text generation calls it for each token with other strides, for each of which a decomposition would be traced.
void isin(Call& call) {
  const DType dtype = to_dtype(at::native::result_type(c10::ArrayRef({call.tensor(0), call.tensor(1)})));
  const auto operand = [&](size_t position) {
    const Tensor x = call.value(position);
    if (computable(x.dtype()) == DType::Bool) throw Unsupported();
    return ops::widen(ops::cast(x, computable(dtype)));
  };
  const Tensor found = ops::is_among(operand(0), ops::flatten(operand(1)));
  call.give(call.flag(3) ? prim::unary(Op::Not, found) : found);
}

const Operators kOperators = {
    {"isin.Tensor_Tensor", isin},
    {"sort.stable", sort},
    {"topk", topk},
    {"kthvalue", kthvalue},
    {"median median.dim", median<false>},
    {"nanmedian nanmedian.dim", median<true>},
    {"mode", [](Call& call) { give_chosen(call, call.value(0), ops::mode); }},
    {"searchsorted.Tensor searchsorted.Scalar", searchsorted},
    {"bucketize.Tensor bucketize.Scalar", bucketize},
};

}  // namespace
}  // namespace tenun::bridge
