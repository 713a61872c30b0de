#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "record/tensor.h"

/// Operations that read or write at positions given by integer tensors. Each checks its indices with `check_indices`.
namespace tenun::ops {

/// `indices`, of which each must be at least `least` and below `limit`, or equal `ignored`. Throws IndexError in the
/// name of the operator `name` if the indices are known not to be. If they are not known yet, reading anything computed
/// from the result throws it.
Tensor check_indices(std::string_view name, const Tensor& indices, Size least, Size limit,
                     std::optional<int64_t> ignored = std::nullopt);

/// The primitives of the same names, which also take scalars. `values` may be larger than `indices`.
Tensor gather(const Tensor& x, int dim, const Tensor& indices);
Tensor scatter(const Tensor& base, int dim, const Tensor& indices, const Tensor& values, Aggregate aggregate);

/// The slices of `x` at `indices` along `dim`, which the dimensions of `indices` replace.
Tensor take(std::string_view name, const Tensor& x, int dim, const Tensor& indices);
/// `base` with `values`, which broadcast, aggregated into the slices that `take` would give.
Tensor put(std::string_view name, const Tensor& base, int dim, const Tensor& indices, const Tensor& values,
           Aggregate aggregate);

/// The same without a check, for indices that an operation has made itself. One out of range takes zeros, or puts
/// nothing.
Tensor take_unchecked(const Tensor& x, int dim, const Tensor& indices);
Tensor put_unchecked(const Tensor& base, int dim, const Tensor& indices, const Tensor& values, Aggregate aggregate);

/// How values that meet at one place are combined.
struct Combination {
  Aggregate aggregate = Aggregate::Sum;
  bool averages = false;      ///< Divides a sum by its number of terms, and rounds integers down.
  bool includes_base = true;  ///< Otherwise an element of the base stays only where no value goes.
};
/// A `scatter` or a `put` of values into a base, with the indices bound.
using Placer = std::function<Tensor(const Tensor& base, const Tensor& values, Aggregate aggregate)>;
Tensor combine_into(const Tensor& base, const Tensor& values, Combination combination, const Placer& place);

/// The gradient of a table of `rows` rows, given that of the rows taken from it. The row `frozen` gets none.
Tensor embedding_gradient(const Tensor& gradient, const Tensor& indices, int64_t rows, int64_t frozen);

/// NumPy's indexing by arrays. `indices` has an entry for each leading dimension, without a value where that dimension
/// is kept whole. They broadcast, and negative ones count from the end.
Tensor index(const Tensor& x, const std::vector<Tensor>& indices);
Tensor index_put(const Tensor& base, const std::vector<Tensor>& indices, const Tensor& values, Aggregate aggregate);

}  // namespace tenun::ops
