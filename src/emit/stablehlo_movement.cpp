// Views and updates place elements by strides. StableHLO has none, so they are taken apart into reshapes, slices and
// transposes. Only what defies that goes by computed indices, which a TPU follows slowly.

#include <algorithm>

#include "emit/stablehlo_primitives.h"
#include "platform/text.h"

namespace tenun::hlo {
namespace {

/// Overlapping windows are joined from at most this many slices.
constexpr int64_t kMaxSlices = 64;

/// A placement with only the dimensions that move, each forward, the longest stride first.
struct Grid {
  Dims dims;     ///< Which of the placed value's they are.
  Dims flipped;  ///< Positions in `dims`.
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  Grid(const Shape& placed, const Placement& placement) : offset(placement.offset) {
    dims = counting(std::ssize(placed));
    erase_if(dims, [&](int64_t dim) { return placed[dim] == 1 || placement.strides[dim] == 0; });
    std::ranges::stable_sort(dims, std::greater(), [&](int64_t dim) { return std::abs(placement.strides[dim]); });
    for (const int64_t dim : dims) {
      const int64_t stride = placement.strides[dim];
      if (stride < 0) flipped.push_back(rank());
      if (stride < 0) offset += stride * (placed[dim] - 1);
      shape.push_back(placed[dim]);
      strides.push_back(std::abs(stride));
    }
  }

  int64_t rank() const { return std::ssize(shape); }

  /// The elements from the first to the last that the dimensions from `level` on reach.
  int64_t span(int64_t level) const {
    int64_t elements = 1;
    for (; level < rank(); ++level) elements += (shape[level] - 1) * strides[level];
    return elements;
  }

  /// The innermost dimension whose steps are shorter than what lies within it, or else -1.
  int64_t overlap() const {
    int64_t level = rank() - 1;
    while (level >= 0 && span(level + 1) <= strides[level]) --level;
    return level;
  }
};

/// A box in a reshaped value. Its last dimension is a row, which is split further.
struct Box {
  Shape whole;
  Shape shape;
  Dims starts;

  Box(Shape outer, int64_t start) : whole(outer), shape(std::move(outer)), starts(whole.size()) {
    starts.back() = start;
  }

  /// Splits the row for one more dimension of the grid, if it divides evenly.
  bool descend(const Grid& grid, int64_t level) {
    const int64_t stride = grid.strides[level];
    const int64_t start = starts.back();
    if (whole.back() % stride != 0 || start % stride + grid.span(level + 1) > stride) return false;
    whole.back() /= stride;
    starts.back() /= stride;
    shape.back() = grid.shape[level];
    whole.push_back(stride);
    starts.push_back(start % stride);
    shape.push_back(1);
    return true;
  }
};

/// The positions of the first `levels` dimensions' elements, with a last dimension of size 1.
Value positions(Writer& w, const Grid& grid, int64_t levels, const Value& first) {
  Shape shape(grid.shape.begin(), grid.shape.begin() + levels);
  shape.push_back(1);
  Value sum = w.arrange(first, shape, {});
  for (int64_t level = 0; level < levels; ++level) {
    const Value step = w.integer(first, grid.strides[level]);
    sum = w.binary("add", sum, w.binary("multiply", w.iota(first.dtype(), shape, level), step));
  }
  return sum;
}

Value first_position(Writer& w, const Value& whole, const Grid& grid) {
  return w.constant(Scalar::from_integer(index_type(whole.elements()), grid.offset));
}

Value by_slicing(Writer& w, Value source, const Grid& grid) {
  Box box({source.elements()}, grid.offset);
  box.shape.back() = 1;
  for (int64_t level = 0; level < grid.rank(); ++level) {
    if (box.descend(grid, level)) continue;
    // The row is cut or padded to a whole number of steps.
    box.shape.back() = grid.shape[level] * grid.strides[level];
    for (Size& start : box.starts) start = -start;
    source = w.pad(w.reshape(source, box.whole), box.shape, box.starts, {source.dtype(), 0});
    box = Box(source.shape(), 0);
    box.descend(grid, level);
  }
  // A last row of one element would only get in the way of XLA's layouts.
  if (box.whole.back() == 1) {
    for (Dims* list : {&box.whole, &box.shape, &box.starts}) list->pop_back();
  }
  return w.reshape(w.slice(w.reshape(source, box.whole), box.shape, box.starts), grid.shape);
}

Value by_gathering(Writer& w, const Value& source, const Grid& grid) {
  const Value indices = positions(w, grid, grid.rank(), first_position(w, source, grid));
  return w.op("gather", {source.dtype(), grid.shape}, {w.reshape(source, {source.elements()}), indices},
              text("dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], "
                   "index_vector_dim = {}>, slice_sizes = array<i64: 1>",
                   grid.rank()));
}

/// The shorter of two dimensions that overlap, or else -1.
int64_t dim_to_unroll(const Grid& grid) {
  const int64_t level = grid.overlap();
  return level < 0 || grid.shape[level] < grid.shape[level + 1] ? level : level + 1;
}

Grid without(Grid grid, int64_t level) {
  grid.shape[level] = 1;
  return {grid.shape, {grid.strides, grid.offset}};
}

Value read_grid(Writer& w, const Value& source, const Grid& grid) {
  int64_t slices = 1;
  for (Grid rest = grid; rest.overlap() >= 0; rest = without(rest, dim_to_unroll(rest))) {
    slices *= rest.shape[dim_to_unroll(rest)];
  }
  if (slices == 1) return by_slicing(w, source, grid);
  if (slices > kMaxSlices) return by_gathering(w, source, grid);
  const int64_t level = dim_to_unroll(grid);
  Shape thin = grid.shape;
  thin[level] = 1;
  std::vector<Value> parts;
  for (Grid part = without(grid, level); std::ssize(parts) < grid.shape[level]; part.offset += grid.strides[level]) {
    parts.push_back(w.reshape(read_grid(w, source, part), thin));
  }
  return w.op("concatenate", {source.dtype(), grid.shape}, parts, text("dimension = {} : i64", level));
}

std::optional<Value> into_box(Writer& w, const Value& base, const Value& value, const Grid& grid) {
  Box box({base.elements()}, grid.offset);
  box.shape.back() = 1;
  for (int64_t level = 0; level < grid.rank(); ++level) {
    if (!box.descend(grid, level)) return std::nullopt;
  }
  if (box.whole.back() == 1) {
    for (Dims* list : {&box.whole, &box.shape, &box.starts}) list->pop_back();
  }
  std::vector<Value> operands = {w.reshape(base, box.whole), w.reshape(value, box.shape)};
  for (const int64_t start : box.starts) {
    operands.push_back(w.constant(Scalar::from_integer(index_type(base.elements()), start)));
  }
  return w.op("dynamic_update_slice", operands[0].type, operands);
}

/// Writes each run of neighbouring elements at a position of its own.
Value into_runs(Writer& w, const Value& base, const Value& value, const Grid& grid, const Value& first) {
  int64_t levels = grid.rank();
  int64_t run = 1;
  while (levels > 0 && grid.strides[levels - 1] == run) run *= grid.shape[--levels];
  Shape runs(grid.shape.begin(), grid.shape.begin() + levels);
  runs.push_back(run);
  const Value flat = w.reshape(base, {base.elements()});
  if (levels == 0) return w.op("dynamic_update_slice", flat.type, {flat, w.reshape(value, runs), first});
  return w.op("scatter", flat.type, {flat, positions(w, grid, levels, first), w.reshape(value, runs)},
              text("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{0}], "
                   "scatter_dims_to_operand_dims = [0], index_vector_dim = {0}>, unique_indices = true",
                   levels),
              region(Aggregate::Assign, base.dtype()));
}

}  // namespace

Value view(Writer& w, const Value& source, const Shape& shape, const Placement& placement) {
  const Grid grid(shape, placement);
  return w.arrange(w.reverse(read_grid(w, source, grid), grid.flipped), shape, grid.dims);
}

Value update(Writer& w, const Value& base, const Value& value, const Placement& placement,
             const std::optional<Value>& shift) {
  const Grid grid(value.shape(), placement);
  Dims order = grid.dims;
  for (int64_t dim = 0; dim < value.rank(); ++dim) {
    if (value.shape()[dim] == 1) order.push_back(dim);
  }
  const Value ordered = w.reverse(w.transpose(value, order), grid.flipped);
  if (value.elements() == base.elements()) return w.reshape(ordered, base.shape());
  if (const auto result = shift ? std::nullopt : into_box(w, base, ordered, grid))
    return w.reshape(*result, base.shape());
  Value first = first_position(w, base, grid);
  if (shift) first = w.binary("add", first, w.convert(*shift, first.dtype()));
  return w.reshape(into_runs(w, base, ordered, grid, first), base.shape());
}

}  // namespace tenun::hlo
