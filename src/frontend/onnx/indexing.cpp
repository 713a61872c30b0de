#include "ops/indexing.h"

#include "frontend/onnx/operators.h"
#include "ops/layer.h"
#include "ops/pointwise.h"
#include "ops/selection.h"
#include "ops/sorting.h"
#include "record/graph_builder.h"

namespace tenun::onnx {
namespace {

using namespace ops;

/// Checked indices into a dimension of this size, with the negative ones counted from its end.
Tensor from_start(const Call& call, const Tensor& indices, Size size) {
  Tensor checked = check_indices(call.title(), indices, -size, size);
  if (const auto range = indices.known_range(); range && range->first >= 0) return checked;
  const Tensor wide = cast(checked, DType::I64);
  return where(wide < constant(wide, 0), wide + size_parameter(size), wide);
}

Tensor gather_slices(Call& call) {
  const Tensor& x = call[0];
  const int dim = call.axis(0);
  if (call[1].elements() != 1 || !GraphBuilder::is_constant(call[1])) {
    return take_unchecked(x, dim, from_start(call, call[1], x.dim(dim)));
  }
  const int64_t index = call.read_integer(1);
  if (index < -x.dim(dim) || index >= x.dim(dim))
    throw IndexError("index {} lies outside dimension {} of {}", index, dim, x);
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + dim), call[1].rank(), 1);
  return reshape(slice(x, dim, index < 0 ? index + x.dim(dim) : Size(index), 1), std::move(shape));
}

Tensor gather_elements(Call& call) {
  const int dim = call.axis(0);
  return prim::gather(call[0], from_start(call, call[1], call[0].dim(dim)), dim);
}

/// The first input with the third placed into it, by the attribute "reduction".
Tensor reduce_into(const Call& call, const Placer& place) {
  using enum Aggregate;
  if (call.string("reduction", "none") != "mean") {
    const auto aggregate = call.choice<Aggregate>(
        "reduction", {{"none", Assign}, {"add", Sum}, {"mul", Product}, {"max", Max}, {"min", Min}});
    return place(call[0], call[2], aggregate);
  }
  const DType dtype = call[0].dtype();
  if (dtype == DType::Bool) throw UsageError("it cannot take means of {}", call[0]);
  expect_dtype(call.name(), "tensor of updates", call[2], dtype);
  if (is_float(dtype)) return combine_into(call[0], call[2], {.averages = true}, place);

  // A sum of integers may overflow where their mean does not, so their high and low halves are summed apart.
  const DType wide = dtype == DType::U64 ? dtype : DType::I64;
  const Tensor base = cast(call[0], wide);
  const Tensor updates = cast(call[2], wide);
  const auto sum = [&](const auto& part) { return place(part(base), part(updates), Sum); };
  const Tensor terms = sum([](const Tensor& x) { return expand(constant(x, 1), x.shape()); });
  const Tensor half_width = constant(base, 32);
  const Tensor high = sum([&](const Tensor& x) { return binary(Op::Shr, x, half_width); });
  const Tensor low = sum([](const Tensor& x) { return x & constant(x, UINT32_MAX); });
  const Tensor rest = binary(Op::Shl, floor_remainder(high, terms), half_width) + low;
  return cast(binary(Op::Shl, floor_divide(high, terms), half_width) + rest / terms, dtype);
}

Tensor scatter_elements(Call& call) {
  const int dim = call.axis(0);
  expect_shape(call.name(), "tensor of updates", call[2], call[1].shape());
  const Tensor indices = from_start(call, call[1], call[0].dim(dim));
  return reduce_into(call, [&](const Tensor& base, const Tensor& values, Aggregate aggregate) {
    return scatter(base, dim, indices, values, aggregate);
  });
}

/// The coordinates in the last dimension of `indices`, after the positions along the first `shared` dimensions.
std::vector<Tensor> coordinates(const Tensor& x, const Tensor& indices, int64_t shared) {
  if (shared < 0 || shared >= indices.rank() || indices.dim(-1) < 1 || shared + indices.dim(-1) > x.rank() ||
      !std::equal(x.shape().begin(), x.shape().begin() + shared, indices.shape().begin())) {
    throw UsageError("the indices {} do not fit {}", indices, x);
  }
  std::vector<Tensor> list;
  const Shape points(indices.shape().begin(), indices.shape().end() - 1);
  for (int dim = 0; dim < shared; ++dim) list.push_back(positions(DType::I64, points, dim));
  for (int64_t column = 0; column < indices.dim(-1); ++column) list.push_back(select(indices, -1, column));
  return list;
}

Tensor scatter_slices(Call& call) {
  const Tensor& indices = call[1];
  // A tuple without coordinates stands for the whole tensor.
  const bool is_whole = indices.rank() > 0 && indices.dim(-1) == 0;
  return reduce_into(call, [&](const Tensor& base, const Tensor& values, Aggregate aggregate) {
    if (!is_whole) return index_put(base, coordinates(base, indices, 0), values, aggregate);
    const Tensor first = zeros(DType::I64, {indices.shape().begin(), indices.shape().end() - 1});
    return select(index_put(unsqueeze(base, 0), {first}, values, aggregate), 0, 0);
  });
}

Tensor scatter_into_cache(Call& call) {
  const Tensor& cache = call[0];
  const int dim = call.axis(-2);
  Shape shape = cache.shape();
  shape[dim] = call.ranked(1, cache.rank()).dim(dim);
  expect_shape(call.name(), "update", call[1], shape);
  Tensor places = positions(DType::I64, shape, dim);
  if (call.has(2)) {
    Shape column(cache.rank(), 1);
    column[0] = cache.dim(0);
    places = places + reshape(call[2], std::move(column));
  }
  if (call.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {
    places = floor_remainder(places, size_parameter(cache.dim(dim)));
  }
  return scatter(cache, dim, places, call[1], Aggregate::Assign);
}

Tensor reverse_sequence(Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> dims = normalize_axes({call.integer("time_axis", 0), call.integer("batch_axis", 1)}, x.rank());
  Shape column(x.rank(), 1);
  column[dims[1]] = x.dim(dims[1]);
  const Tensor lengths = reshape(check_indices(call.name(), call[1], 0, x.dim(dims[0]) + 1), std::move(column));
  const Tensor step = positions(DType::I64, x.shape(), dims[0]);
  const Tensor mirrored = lengths - step - 1.0;
  return prim::gather(x, where(step < lengths, mirrored, step), dims[0]);
}

Tensor compress(Call& call) {
  const Tensor x = call.has("axis") ? call[0] : flatten(call[0]);
  const int dim = call.has("axis") ? call.axis() : 0;
  const Tensor& wanted = call.ranked(1, 1);
  return take_unchecked(x, dim, nonzero_positions(slice(wanted, 0, 0, std::min(wanted.dim(0), x.dim(dim)))));
}

Values top_k(Call& call) {
  const int dim = call.axis(-1);
  const int64_t count = call.has("k") ? Size(call.integer("k")) : call.read_integer(1);
  if (count < 0 || count > call[0].dim(dim))
    throw UsageError("dimension {} of {} has no {} elements", dim, call[0], count);
  // Where the order is left open, they are sorted all the same.
  const auto [values, places] = top(call[0], dim, call.flag("largest", true), count);
  return {values, places};
}

Values distinct(Call& call) {
  const int dim = call.has("axis") ? call.axis() : 0;
  const auto [values, firsts, inverse, counts] = unique(call.has("axis") ? call[0] : flatten(call[0]), dim);
  if (call.flag("sorted", true)) return {values, firsts, inverse, counts};
  const auto [ascending, order] = sort(firsts, 0, false);
  return {take_unchecked(values, dim, order), ascending, take_unchecked(sort(order, 0, false).positions, 0, inverse),
          take_unchecked(counts, 0, order)};
}

constexpr Operator kOperators[] = {
    {"Gather", 2, "axis", gather_slices, Types::Moved},
    {"GatherElements", 2, "axis", gather_elements, Types::Copied},
    {"GatherND", 2, "batch_dims",
     [](Call& call) { return ops::index(call[0], coordinates(call[0], call[1], call.integer("batch_dims", 0))); },
     Types::Copied},
    {"Scatter", 3, "axis", scatter_elements, Types::Copied},
    {"ScatterElements", 3, "axis reduction", scatter_elements, Types::Copied},
    {"ScatterND", 3, "reduction", scatter_slices, Types::Copied},
    {"TensorScatter", 3, "axis mode", scatter_into_cache, Types::Moved},
    {"ReverseSequence", 2, "batch_axis time_axis", reverse_sequence, Types::Copied},
    {"Compress", 2, "axis", compress, Types::Copied},
    {"NonZero", 1, "", [](Call& call) { return transpose(nonzero(call[0]), 0, 1); }, Types::Copied},
    {"TopK", 2, "axis k largest sorted", top_k, Types::Copied},
    {"Unique", 1, "axis sorted", distinct, Types::Copied},
};

}  // namespace

Operators indexing_operators() { return kOperators; }

}  // namespace tenun::onnx
