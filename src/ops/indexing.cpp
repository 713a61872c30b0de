#include "ops/indexing.h"

#include <algorithm>

#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun::ops {
namespace {

/// `shape` with its `count` dimensions from `dim` on replaced by those of `middle`.
Shape spliced(Shape shape, int dim, int count, const Shape& middle) {
  shape.insert(shape.erase(shape.begin() + dim, shape.begin() + dim + count), middle.begin(), middle.end());
  return shape;
}

/// The indices with which a gather along `dim` takes whole slices of a value of `shape`.
Tensor spread(const Tensor& indices, Shape shape, int dim) {
  Strides strides(shape.size());
  strides[dim] = 1;
  shape[dim] = indices.elements();
  return prim::view(indices, std::move(shape), std::move(strides));
}

Tensor scatter_any_type(const Tensor& base, const Tensor& indices, const Tensor& values, int dim, Aggregate aggregate) {
  if (base.dtype() != values.dtype()) throw UsageError("scatter: cannot put {} into {}", values, base);
  if (aggregate == Aggregate::Assign) return prim::scatter(base, indices, values, dim, aggregate);
  if (base.dtype() == DType::Bool && aggregate == Aggregate::Sum) aggregate = Aggregate::Max;
  if (base.dtype() == DType::Bool && aggregate == Aggregate::Product) aggregate = Aggregate::Min;
  const Tensor wide = widen(base);
  return cast(prim::scatter(wide, indices, widen(values), dim, aggregate), base.dtype());
}

/// Indexing by several arrays, restated as indexing by one.
struct MergedIndex {
  std::vector<int> order;  ///< Of the dimensions, such that the indexed ones are neighbours.
  Shape permuted_shape;
  Tensor source;  ///< Permuted, and with the indexed dimensions merged into `dim`.
  int dim = 0;
  Tensor indices;
};

MergedIndex merge_indices(const Tensor& x, const std::vector<Tensor>& indices) {
  if (std::ssize(indices) > x.rank()) throw IndexError("index: {} indices are too many for {}", indices.size(), x);
  std::vector<int> indexed;
  std::vector<int> kept;
  for (int dim = 0; dim < x.rank(); ++dim) (dim < std::ssize(indices) && indices[dim] ? indexed : kept).push_back(dim);
  if (indexed.empty()) throw IndexError("index: needs at least one index");

  MergedIndex merged;
  Size positions = 1;
  for (const int dim : indexed) {
    const Size size = x.dim(dim);
    Tensor position = cast(check_indices("index", indices[dim], -size, size), DType::I64);
    position = where(position < constant(position, 0), position + size_parameter(size), position);
    try {
      merged.indices = merged.indices ? merged.indices * size_parameter(size) + position : position;
    } catch (const UsageError&) {
      throw IndexError("index: cannot broadcast the indices {} and {}", merged.indices.shape(), position.shape());
    }
    positions *= size;
  }
  const int count = static_cast<int>(indexed.size());
  merged.dim = indexed.back() - indexed.front() + 1 == count ? indexed.front() : 0;
  merged.order = std::move(kept);
  merged.order.insert(merged.order.begin() + merged.dim, indexed.begin(), indexed.end());
  const Tensor permuted = permute(x, merged.order);
  merged.permuted_shape = permuted.shape();
  merged.source = reshape(permuted, spliced(permuted.shape(), merged.dim, count, {positions}));
  return merged;
}

}  // namespace

Tensor check_indices(std::string_view name, const Tensor& indices, Size least, Size limit,
                     std::optional<int64_t> ignored) {
  if (indices.dtype() != DType::I64 && indices.dtype() != DType::I32) {
    throw UsageError("{}: indices must be i64 or i32, not {}", name, indices);
  }
  if (indices.elements() == 0) return indices;
  if (const auto range = indices.known_range(); range && range->first >= least && range->second < limit) return indices;
  if (const auto& range = indices.present_range()) {
    for (const int64_t extreme : {range->first, range->second}) {
      if ((extreme < least || extreme >= limit) && extreme != ignored) {
        Recorder::instance().abandon_pass();
        throw IndexError("{}: index {} is out of bounds for size {}", name, extreme, limit);
      }
    }
  }
  const Tensor wide = cast(indices, DType::I64);
  Tensor valid = wide >= size_parameter(least);
  valid = valid & (wide < size_parameter(limit));
  if (ignored) valid = valid | equal(wide, size_parameter(*ignored));
  const IndexError failure("this value comes from an earlier {} with an index out of bounds for size {}", name, limit);
  return require_all(indices, valid, std::make_exception_ptr(failure));
}

Tensor gather(const Tensor& x, int dim, const Tensor& indices) {
  const Tensor source = at_least_a_vector(x);
  dim = normalize_dim("gather", dim, source.rank());
  if (indices.elements() == 0) return zeros(x.dtype(), indices.shape());
  const Tensor checked = check_indices("gather", indices, 0, source.dim(dim));
  return reshape(prim::gather(source, at_least_a_vector(checked), dim), indices.shape());
}

Tensor scatter(const Tensor& base, int dim, const Tensor& indices, const Tensor& values, Aggregate aggregate) {
  const Tensor target = at_least_a_vector(base);
  dim = normalize_dim("scatter", dim, target.rank());
  if (indices.elements() == 0) return base;
  const Tensor places = at_least_a_vector(check_indices("scatter", indices, 0, target.dim(dim)));
  const Tensor all = at_least_a_vector(values);
  if (all.rank() != places.rank() || !std::ranges::equal(places.shape(), all.shape(), std::less_equal())) {
    throw UsageError("scatter: the values {} do not cover the indices {}", values, indices);
  }
  const Tensor used = prim::view(all, places.shape(), row_major_strides(all.shape()));
  return reshape(scatter_any_type(target, places, used, dim, aggregate), base.shape());
}

Tensor take_unchecked(const Tensor& x, int dim, const Tensor& indices) {
  return reshape(prim::gather(x, spread(indices, x.shape(), dim), dim), spliced(x.shape(), dim, 1, indices.shape()));
}

Tensor put_unchecked(const Tensor& base, int dim, const Tensor& indices, const Tensor& values, Aggregate aggregate) {
  const Tensor places = spread(indices, base.shape(), dim);
  const Tensor slices = expand(values, spliced(base.shape(), dim, 1, indices.shape()));
  return scatter_any_type(base, places, reshape(slices, places.shape()), dim, aggregate);
}

Tensor take(std::string_view name, const Tensor& x, int dim, const Tensor& indices) {
  dim = normalize_dim(name, dim, x.rank());
  return take_unchecked(x, dim, check_indices(name, indices, 0, x.dim(dim)));
}

Tensor put(std::string_view name, const Tensor& base, int dim, const Tensor& indices, const Tensor& values,
           Aggregate aggregate) {
  dim = normalize_dim(name, dim, base.rank());
  return put_unchecked(base, dim, check_indices(name, indices, 0, base.dim(dim)), values, aggregate);
}

Tensor combine_into(const Tensor& base, const Tensor& values, Combination combination, const Placer& place) {
  const auto [aggregate, averages, includes_base] = combination;
  if (includes_base && !averages) return place(base, values, aggregate);
  if (base.dtype() != values.dtype()) throw UsageError("scatter: cannot put {} into {}", values, base);
  const Tensor ones = prim::constant({DType::I64, 1}, values.shape());
  const Tensor arrivals = place(zeros(DType::I64, base.shape()), ones, Aggregate::Sum);
  const Tensor is_reached = is_nonzero(arrivals);
  Tensor result = widen(base);
  if (!includes_base) result = where(is_reached, prim::constant(identity(aggregate, result.dtype())), result);
  result = place(result, widen(values), aggregate);
  if (!averages) return cast(result, base.dtype());
  const Tensor terms = includes_base ? arrivals + 1 : maximum(arrivals, constant(arrivals, 1));
  if (is_float(base.dtype())) return cast(result / cast(terms, result.dtype()), base.dtype());
  return cast(floor_divide(cast(result, DType::I64), terms), base.dtype());
}

Tensor embedding_gradient(const Tensor& gradient, const Tensor& indices, int64_t rows, int64_t frozen) {
  Tensor places = cast(check_indices("embedding", indices, 0, rows), DType::I64);
  // A scatter skips the indices that are out of range.
  if (frozen >= 0) places = where(equal(places, size_parameter(frozen)), constant(places, -1), places);
  return put_unchecked(zeros(gradient.dtype(), {rows, gradient.dim(-1)}), 0, places, gradient, Aggregate::Sum);
}

Tensor index(const Tensor& x, const std::vector<Tensor>& indices) {
  const MergedIndex merged = merge_indices(x, indices);
  return take_unchecked(merged.source, merged.dim, merged.indices);
}

Tensor index_put(const Tensor& base, const std::vector<Tensor>& indices, const Tensor& values, Aggregate aggregate) {
  const MergedIndex merged = merge_indices(base, indices);
  const Tensor result = put_unchecked(merged.source, merged.dim, merged.indices, values, aggregate);
  std::vector<int> back(base.rank());
  for (int dim = 0; dim < base.rank(); ++dim) back[merged.order[dim]] = dim;
  return permute(reshape(result, merged.permuted_shape), back);
}

}  // namespace tenun::ops
