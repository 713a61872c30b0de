// Operators whose shapes depend on values, and their relatives.

#include "ops/selection.h"

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

void nonzero_static(Call& call) {
  const Tensor x = call.value(0);
  if (call.integer(1) < 0) throw Unsupported();
  const Tensor flat = ops::nonzero_positions(x, call.integer(1));
  const Tensor is_missing = ops::binary(Op::Lt, ops::unsqueeze(flat, 1), ops::constant(flat, 0));
  const Tensor fill = prim::parameter(Scalar::from_integer(DType::I64, call.integer(2)));
  call.give(ops::where(is_missing, fill, ops::unravel(flat, x.shape())));
}

void repeat_interleave(Call& call) {
  const Tensor counts = call.value(0);
  if (counts.dtype() != DType::I64 && counts.dtype() != DType::I32) throw Unsupported();
  const Tensor positions = ops::repeated_positions(ops::cast(counts, DType::I64), call[1].toOptional<int64_t>());
  call.give(ops::cast(positions, counts.dtype()));
}

using Finder = ops::Unique (*)(const Tensor&, int64_t);

/// The flags that ask for the inverse and for the counts start at `wanted`. What is not asked for is empty.
void unique_elements(Call& call, Finder find, size_t wanted) {
  const Tensor x = call.value(0);
  const ops::Unique found = find(ops::flatten(x), 0);
  const Tensor none = ops::zeros(DType::I64, {0});
  call.give(found.values);
  call.give(call.flag(wanted) ? ops::reshape(found.inverse, x.shape()) : none);
  if (call.size() > wanted + 1) call.give(call.flag(wanted + 1) ? found.counts : none);
}

void unique_slices(Call& call, Finder find, int64_t dim) {
  const Tensor x = call.value(0);
  if (x.rank() == 0) throw Unsupported();
  const bool has_no_slices = x.dim(ops::normalize_dim("unique", dim, x.rank())) == 0;
  if (std::ranges::count(x.shape(), Size(0)) != (has_no_slices ? 1 : 0)) throw Unsupported();
  const Tensor none = ops::zeros(DType::I64, {0});
  const ops::Unique found = has_no_slices ? ops::Unique{x, none, none, none} : find(x, dim);
  for (const Tensor& result : {found.values, found.inverse, found.counts}) call.give(result);
}

void unique_consecutive(Call& call) {
  if (!call.has(3) || (call.integer(3) == 0 && call.tensor(0).dim() == 1)) {
    return unique_elements(call, ops::unique_consecutive, 1);
  }
  unique_slices(call, ops::unique_consecutive, call.integer(3));
}

void bincount(Call& call) {
  const Tensor x = call.value(0);
  Tensor weights = call.value(1);
  const bool is_valid = is_integer(computable(x.dtype())) && x.rank() == 1 && call.integer(2) >= 0;
  if (!is_valid || x.elements() == 0 || (weights && weights.shape() != x.shape())) throw Unsupported();
  if (weights && weights.dtype() != DType::F32) weights = ops::cast(weights, DType::F64);
  call.give(ops::count_occurrences(x, weights, call.integer(2)));
}

const Operators kOperators = {
    {"nonzero", [](Call& call) { call.give(ops::nonzero(call.value(0))); }},
    {"nonzero_static", nonzero_static},
    {"masked_select", [](Call& call) { call.give(ops::masked_select(call.value(0), call.value(1))); }},
    {"masked_scatter_",
     [](Call& call) { call.give(ops::masked_scatter(call.value(0), call.value(1), call.value(2))); }},
    {"repeat_interleave.Tensor", repeat_interleave},
    {"_unique _unique2", [](Call& call) { unique_elements(call, ops::unique, 2); }},
    {"unique_dim", [](Call& call) { unique_slices(call, ops::unique, call.integer(1)); }},
    {"unique_consecutive", unique_consecutive},
    {"unique_dim_consecutive", [](Call& call) { unique_slices(call, ops::unique_consecutive, call.integer(1)); }},
    {"bincount", bincount},
};

}  // namespace
}  // namespace tenun::bridge
