#include "emit/stablehlo_primitives.h"
#include "platform/text.h"

namespace tenun::hlo {
namespace {

/// Indices as StableHLO takes them. Off the axis, a dimension is a batch if the indices vary along it, and else a
/// window that moves as a whole.
struct Lookup {
  Value places;       ///< Without the windows' dimensions. Those that were out of range are the axis's size.
  Dims varying;       ///< The dimensions that `places` keeps.
  Dims windows;       ///< The others.
  Dims batches;       ///< `varying` without the axis.
  Dims batch_places;  ///< Their positions in `places`.

  Lookup(Writer& w, const Value& indices, int axis, int64_t size) {
    Shape shape;
    for (int64_t dim = 0; dim < indices.rank(); ++dim) {
      const bool varies = dim == axis || indices.shape()[dim] > 1;
      (varies ? varying : windows).push_back(dim);
      if (!varies) continue;
      if (dim != axis) batches.push_back(dim);
      if (dim != axis) batch_places.push_back(std::ssize(shape));
      shape.push_back(indices.shape()[dim]);
    }
    const DType dtype = index_type(size);
    const Value given = w.convert(w.reshape(indices, shape), std::max(dtype, indices.dtype()));
    const Value end = w.integer(given, size);
    const Value is_inside = w.binary("and", w.compare("GE", given, w.integer(given, 0)), w.compare("LT", given, end));
    places = w.convert(w.select(is_inside, given, end), dtype);
  }
};

/// The part of `whole` that indices of this shape can reach.
Value reachable(Writer& w, const Value& whole, Shape shape, int axis) {
  shape[axis] = whole.shape()[axis];
  return w.slice(whole, shape, Dims(shape.size()));
}

Value scatter_in_any_order(Writer& w, const Value& base, const Value& indices, const Value& values, Indexing along) {
  const Lookup lookup(w, indices, along.axis, base.shape()[along.axis]);
  const Value part = reachable(w, base, values.shape(), along.axis);
  Value result = w.op(
      "scatter", part.type, {part, lookup.places, values},
      text("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {0}, inserted_window_dims = [{1}], "
           "input_batching_dims = {2}, scatter_indices_batching_dims = {3}, scatter_dims_to_operand_dims = [{1}], "
           "index_vector_dim = {4}>",
           lookup.windows, along.axis, lookup.batches, lookup.batch_places, lookup.places.rank()),
      region(along.aggregate, base.dtype()));
  if (part.type == base.type) return result;
  std::vector<Value> operands = {base, result};
  operands.resize(2 + base.rank(), w.constant({DType::I32, 0}));
  return w.op("dynamic_update_slice", base.type, operands);
}

/// Puts each index out of range that a later one repeats.
Value last_of_each(Writer& w, const Value& indices, int axis, int64_t size) {
  const Value turns = w.iota(index_type(indices.shape()[axis]), indices.shape(), axis);
  Shape shape = indices.shape();
  shape[axis] = size;
  const Value latest =
      scatter_in_any_order(w, w.constant({turns.dtype(), 0}, shape), indices, turns, {axis, Aggregate::Max});
  const Value is_last = w.compare("EQ", gather(w, latest, indices, indices.shape(), axis), turns);
  return w.select(is_last, indices, w.integer(indices, -1));
}

}  // namespace

Value gather(Writer& w, const Value& source, const Value& indices, const Shape& shape, int axis) {
  const int64_t size = source.shape()[axis];
  const Lookup lookup(w, indices, axis, size);
  Shape slice(shape.size(), 1);
  for (const int64_t dim : lookup.windows) slice[dim] = shape[dim];
  const Value clamped =
      w.op("gather", {source.dtype(), shape}, {reachable(w, source, shape, axis), lookup.places},
           text("dimension_numbers = #stablehlo.gather<offset_dims = {0}, collapsed_slice_dims = [{1}], "
                "operand_batching_dims = {2}, start_indices_batching_dims = {3}, start_index_map = [{1}], "
                "index_vector_dim = {4}>, slice_sizes = {5}",
                lookup.windows, axis, lookup.batches, lookup.batch_places, lookup.places.rank(), array(slice)));
  const Value is_inside = w.compare("LT", lookup.places, w.integer(lookup.places, size));
  return w.select(w.arrange(is_inside, shape, lookup.varying), clamped, w.integer(source, 0));
}

Value scatter(Writer& w, const Value& base, const Value& indices, const Value& values, Indexing along) {
  const bool order_matters = along.aggregate == Aggregate::Assign && indices.shape()[along.axis] > 1;
  return scatter_in_any_order(
      w, base, order_matters ? last_of_each(w, indices, along.axis, base.shape()[along.axis]) : indices, values, along);
}

}  // namespace tenun::hlo
