// Reads and writes at positions that tensors give.

#include "ops/indexing.h"

#include <ATen/MemoryOverlap.h>

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/selection.h"

namespace tenun::bridge {
namespace {

int dim_of(const Call& call) {
  return ops::normalize_dim("dim", call.integer(1), std::max<int>(static_cast<int>(call.tensor(0).dim()), 1));
}

/// Refuses a write into memory that the arguments at `positions` are read from.
void check_no_overlap(const Call& call, std::initializer_list<size_t> positions) {
  if (call.destination() == nullptr) return;
  for (const size_t position : positions) {
    if (call[position].isTensor()) at::assert_no_overlap(*call.destination(), call.tensor(position));
  }
}

void gather(Call& call) {
  check_no_overlap(call, {0});
  call.give(ops::gather(call.value(0), dim_of(call), call.value(2)));
}

template <Aggregate aggregate>
void scatter(Call& call) {
  check_no_overlap(call, {2, 3});
  const Tensor base = call.value(0);
  const Tensor indices = call.value(2);
  const Tensor values =
      call[3].isTensor() ? call.value(3)
                         : ops::expand(prim::parameter(to_element(call[3].toScalar(), base.dtype())), indices.shape());
  call.give(ops::scatter(base, dim_of(call), indices, values, aggregate));
}

/// The third argument as a list of positions along one dimension of the first.
Tensor index_list(const Call& call) {
  const Tensor indices = call.value(2);
  if (call.tensor(0).dim() == 0 || indices.rank() > 1) throw Unsupported();
  return ops::reshape(indices, {indices.elements()});
}

void index_select(Call& call) {
  check_no_overlap(call, {0, 2});
  const Tensor indices = index_list(call);
  call.give(ops::take("index_select", call.value(0), dim_of(call), indices));
}

void put_slices(Call& call, const Tensor& slices, Aggregate aggregate) {
  check_no_overlap(call, {2, 3});
  const Tensor indices = index_list(call);
  const Tensor base = call.value(0);
  Shape expected = base.shape();
  expected[dim_of(call)] = indices.elements();
  if (slices.shape() != expected) throw Unsupported();
  call.give(ops::put(aggregate == Aggregate::Sum ? "index_add" : "index_copy", base, dim_of(call), indices, slices,
                     aggregate));
}

void index_add(Call& call) {
  const Tensor slices = call.value(3);
  const Tensor wide = ops::widen(slices);
  const Tensor alpha = prim::parameter(to_element(call[4].toScalar(), computable(wide.dtype())));
  put_slices(call, prim::cast(ops::multiply(wide, alpha), slices.dtype()), Aggregate::Sum);
}

void index_copy(Call& call) {
  if (call.tensor(2).scalar_type() != at::kLong) throw Unsupported();
  put_slices(call, call.value(3), Aggregate::Assign);
}

void index_fill(Call& call) {
  check_no_overlap(call, {2});
  if (call.tensor(2).scalar_type() != at::kLong) throw Unsupported();
  const Tensor base = call.value(0);
  std::vector<Tensor> indices(dim_of(call));
  indices.push_back(index_list(call));
  const Tensor value = prim::parameter(to_element(call[3].toScalar(), base.dtype()));
  call.give(ops::index_put(base, indices, value, Aggregate::Assign));
}

void embedding(Call& call) {
  if (call.tensor(0).dim() != 2) throw UsageError("the weight must have two dimensions");
  const Tensor weight = call.value(0);
  call.give(ops::take("embedding", weight, 0, call.value(1)));
}

void embedding_backward(Call& call) {
  const Tensor gradient = call.value(0);
  if (call.flag(4) || gradient.rank() != call.tensor(1).dim() + 1) throw Unsupported();
  call.give(ops::embedding_gradient(gradient, call.value(1), call.integer(2), call.integer(3)));
}

/// Indices may stay on the CPU.
Tensor read_index(const at::Tensor& index) {
  if (is_host_scalar(index)) return prim::parameter(element_of(index));
  return index.is_cpu() ? upload(index) : read(index);
}

/// Whether `index` is a mask over the dimensions of `x` from `first` on.
bool is_mask_of(const at::Tensor& index, const Tensor& x, int64_t first) {
  return index.scalar_type() == at::kBool && index.dim() > 0 && first + index.dim() <= x.rank() &&
         index.sizes() == at::IntArrayRef(x.shape()).slice(first, index.dim());
}

/// A `Tensor?[]` that indexes `x`, with each mask replaced by the positions at which it is true.
std::vector<Tensor> integer_indices(const c10::IValue& list, const Tensor& x) {
  std::vector<Tensor> indices;
  for (const c10::IValue& element : list.toListRef()) {
    const at::Tensor index = element.isNone() ? at::Tensor() : element.toTensor();
    if (!index.defined() || index.scalar_type() == at::kLong || index.scalar_type() == at::kInt) {
      indices.push_back(index.defined() ? read_index(index) : Tensor());
      continue;
    }
    if (!is_mask_of(index, x, std::ssize(indices))) throw Unsupported();
    const Tensor places = index.is_cpu() ? upload(index.nonzero()) : ops::nonzero(read(index));
    for (int dim = 0; dim < index.dim(); ++dim) indices.push_back(ops::select(places, 1, dim));
  }
  return indices;
}

/// The mask of `x[..., mask]` as it broadcasts to `x`. No value if the indices are anything else.
Tensor sole_mask(const c10::IValue& list, const Tensor& x) {
  const c10::ArrayRef<c10::IValue> indices = list.toListRef();
  const auto is_given = [](const c10::IValue& index) { return index.isTensor() && index.toTensor().defined(); };
  if (std::ranges::count_if(indices, is_given) != 1 || !is_given(indices.back())) return {};
  const at::Tensor& mask = indices.back().toTensor();
  const int64_t first = std::ssize(indices) - 1;
  if (!is_mask_of(mask, x, first)) return {};
  Shape shape = mask.sizes().vec();
  shape.resize(x.rank() - first, 1);
  return ops::reshape(read_index(mask), shape);
}

void index(Call& call) {
  check_no_overlap(call, {0});
  const Tensor x = call.value(0);
  call.give(ops::index(x, integer_indices(call[1], x)));
}

void index_put(Call& call) {
  check_no_overlap(call, {2});
  const Tensor base = call.value(0);
  const Tensor values = is_host_scalar(call.tensor(2)) ? prim::parameter(element_of(call.tensor(2))) : call.value(2);
  if (values.dtype() != base.dtype()) throw Unsupported();
  const bool accumulates = call.flag(3);
  if (const Tensor mask = values.rank() == 0 && !accumulates ? sole_mask(call[1], base) : Tensor()) {
    return call.give(ops::where(mask, values, base));
  }
  const std::vector<Tensor> indices = integer_indices(call[1], base);
  call.give(ops::index_put(base, indices, values, accumulates ? Aggregate::Sum : Aggregate::Assign));
}

const Operators kOperators = {
    {"gather", gather},
    {"scatter.src scatter.value", scatter<Aggregate::Assign>},
    {"scatter_add", scatter<Aggregate::Sum>},
    {"index_select", index_select},
    {"index_add", index_add},
    {"index_copy", index_copy},
    {"index_fill_.int_Scalar", index_fill},
    {"embedding", embedding},
    {"embedding_dense_backward", embedding_backward},
    {"index.Tensor", index},
    {"_index_put_impl_", index_put},
};

}  // namespace
}  // namespace tenun::bridge
