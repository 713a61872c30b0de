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

void scatter(Call& call, ops::Combination combination) {
  check_no_overlap(call, {2, 3});
  const Tensor base = call.value(0);
  const Tensor indices = call.value(2);
  const Tensor values =
      call[3].isTensor() ? call.value(3)
                         : ops::expand(prim::parameter(to_element(call[3].toScalar(), base.dtype())), indices.shape());
  const auto place = [&](const Tensor& into, const Tensor& placed, Aggregate aggregate) {
    return ops::scatter(into, dim_of(call), indices, placed, aggregate);
  };
  call.give(ops::combine_into(base, values, combination, place));
}

/// The `reduce` and `include_self` arguments, which are the fifth and the sixth.
ops::Combination combination_of(const Call& call) {
  const std::string_view name = call.string(4);
  const bool includes_base = call.flag(5);
  if (name == "sum") return {Aggregate::Sum, false, includes_base};
  if (name == "mean" && call.tensor(0).scalar_type() != at::kBool) return {Aggregate::Sum, true, includes_base};
  if (name == "prod") return {Aggregate::Product, false, includes_base};
  if (name == "amax") return {Aggregate::Max, false, includes_base};
  if (name == "amin") return {Aggregate::Min, false, includes_base};
  throw Unsupported();
}

void scatter_with_operator(Call& call) {
  if (call.string(4) != "add" && call.string(4) != "multiply") throw Unsupported();
  scatter(call, {call.string(4) == "add" ? Aggregate::Sum : Aggregate::Product});
}

/// The third argument as a list of positions along one dimension of the first.
Tensor index_list(const Call& call) {
  const Tensor indices = call.value(2);
  if (indices.rank() > 1) throw Unsupported();
  return ops::flatten(indices);
}

void index_select(Call& call) {
  check_no_overlap(call, {0, 2});
  const Tensor indices = index_list(call);
  const Tensor x = call.value(0);
  if (x.rank() == 0 && indices.elements() != 1) throw Unsupported();
  const Tensor taken = ops::take("index_select", ops::at_least_a_vector(x), dim_of(call), indices);
  call.give(x.rank() == 0 ? ops::reshape(taken, {}) : taken);
}

void put_slices(Call& call, std::string_view name, const Tensor& slices, ops::Combination combination) {
  check_no_overlap(call, {2, 3});
  const Tensor indices = index_list(call);
  const Tensor self = call.value(0);
  const Tensor base = ops::at_least_a_vector(self);
  Shape expected = base.shape();
  expected[dim_of(call)] = indices.elements();
  if (slices.rank() != self.rank() || ops::at_least_a_vector(slices).shape() != expected) throw Unsupported();
  const auto place = [&](const Tensor& into, const Tensor& placed, Aggregate aggregate) {
    return ops::put(name, into, dim_of(call), indices, placed, aggregate);
  };
  call.give(ops::reshape(ops::combine_into(base, slices, combination, place), self.shape()));
}

void index_add(Call& call) {
  const Tensor slices = call.value(3);
  const Tensor wide = ops::widen(slices);
  const Tensor alpha = prim::parameter(to_element(call[4].toScalar(), computable(wide.dtype())));
  put_slices(call, "index_add", prim::cast(ops::multiply(wide, alpha), slices.dtype()), {Aggregate::Sum});
}

void index_reduce(Call& call) {
  if (call.string(4) == "sum" || call.tensor(0).scalar_type() == at::kBool) throw Unsupported();
  put_slices(call, "index_reduce", call.value(3), combination_of(call));
}

void index_copy(Call& call) {
  if (call.tensor(2).scalar_type() != at::kLong) throw Unsupported();
  put_slices(call, "index_copy", call.value(3), {Aggregate::Assign});
}

void index_fill(Call& call) {
  check_no_overlap(call, {2});
  const bool is_tensor = call[3].isTensor();
  if (call.tensor(2).scalar_type() != at::kLong) throw Unsupported();
  if (is_tensor && (call.tensor(3).dim() != 0 || !is_on_device(call.tensor(3)))) throw Unsupported();
  const Tensor base = call.value(0);
  std::vector<Tensor> indices(dim_of(call));
  indices.push_back(index_list(call));
  const Tensor value = is_tensor ? prim::cast(call.value(3), base.dtype())
                                 : prim::parameter(to_element(call[3].toScalar(), base.dtype()));
  call.give(
      ops::reshape(ops::index_put(ops::at_least_a_vector(base), indices, value, Aggregate::Assign), base.shape()));
}

void take(Call& call) {
  check_no_overlap(call, {0, 1});
  const Tensor indices = call.value(1);
  if (indices.dtype() != DType::I64) throw Unsupported();
  call.give(ops::index(ops::flatten(call.value(0)), {indices}));
}

void put(Call& call) {
  check_no_overlap(call, {1, 2});
  const Tensor base = call.value(0);
  const Tensor indices = ops::flatten(call.value(1));
  const Tensor values = ops::flatten(call.value(2));
  if (indices.type() != ValueType{DType::I64, values.shape()} || values.dtype() != base.dtype()) throw Unsupported();
  const Aggregate aggregate = call.flag(3) ? Aggregate::Sum : Aggregate::Assign;
  call.give(ops::reshape(ops::index_put(ops::flatten(base), {indices}, values, aggregate), base.shape()));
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
         index.sizes() == at::IntArrayRef(to_dims(x.shape())).slice(first, index.dim());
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

/// The mask of `x[..., mask]`, and the first dimension that it covers.
struct SoleMask {
  at::Tensor mask;
  int first = 0;

  /// The mask as it broadcasts to `x`.
  Tensor spread_over(const Tensor& x) const {
    Shape shape = to_sizes(mask.sizes());
    shape.resize(x.rank() - first, 1);
    return ops::reshape(read_index(mask), shape);
  }

  /// `x` with one dimension for all those of the mask.
  Tensor joined(const Tensor& x) const {
    Shape shape = x.shape();
    shape.erase(shape.begin() + first + 1, shape.begin() + first + mask.dim());
    shape[first] = mask.numel();
    return ops::reshape(x, shape);
  }

  /// The true positions along that dimension.
  Tensor positions() const {
    return mask.is_cpu() ? upload(mask.flatten().nonzero().squeeze(1)) : ops::nonzero_positions(read(mask));
  }
};

/// Nothing if the indices are anything else.
std::optional<SoleMask> sole_mask(const c10::IValue& list, const Tensor& x) {
  const c10::ArrayRef<c10::IValue> indices = list.toListRef();
  const auto is_given = [](const c10::IValue& index) { return index.isTensor() && index.toTensor().defined(); };
  if (std::ranges::count_if(indices, is_given) != 1 || !is_given(indices.back())) return std::nullopt;
  const SoleMask sole{indices.back().toTensor(), static_cast<int>(indices.size()) - 1};
  return is_mask_of(sole.mask, x, sole.first) ? std::optional(sole) : std::nullopt;
}

void index(Call& call) {
  check_no_overlap(call, {0});
  const Tensor x = call.value(0);
  const std::optional<SoleMask> sole = sole_mask(call[1], x);
  if (!sole) return call.give(ops::index(x, integer_indices(call[1], x)));
  const Tensor positions = sole->positions();
  call.give(ops::take_unchecked(sole->joined(x), sole->first, positions));
}

void index_put(Call& call) {
  check_no_overlap(call, {2});
  const Tensor base = call.value(0);
  const Tensor values = is_host_scalar(call.tensor(2)) ? prim::parameter(element_of(call.tensor(2))) : call.value(2);
  if (values.dtype() != base.dtype()) throw Unsupported();
  const Aggregate aggregate = call.flag(3) ? Aggregate::Sum : Aggregate::Assign;
  const std::optional<SoleMask> sole = sole_mask(call[1], base);
  if (!sole) return call.give(ops::index_put(base, integer_indices(call[1], base), values, aggregate));
  if (values.rank() == 0 && aggregate == Aggregate::Assign)
    return call.give(ops::where(sole->spread_over(base), values, base));
  const Tensor positions = sole->positions();
  call.give(
      ops::reshape(ops::put_unchecked(sole->joined(base), sole->first, positions, values, aggregate), base.shape()));
}

const Operators kOperators = {
    {"gather", gather},
    {"scatter.src scatter.value", [](Call& call) { scatter(call, {Aggregate::Assign}); }},
    {"scatter.reduce scatter.value_reduce", scatter_with_operator},
    {"scatter_add", [](Call& call) { scatter(call, {Aggregate::Sum}); }},
    {"scatter_reduce.two", [](Call& call) { scatter(call, combination_of(call)); }},
    {"index_select", index_select},
    {"index_add", index_add},
    {"index_copy", index_copy},
    {"index_reduce", index_reduce},
    {"index_fill_.int_Scalar index_fill_.int_Tensor", index_fill},
    {"take", take},
    {"put_", put},
    {"embedding", embedding},
    {"embedding_dense_backward", embedding_backward},
    {"index.Tensor", index},
    {"_index_put_impl_", index_put},
};

}  // namespace
}  // namespace tenun::bridge
