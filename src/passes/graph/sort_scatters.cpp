// A stable sort brings equal indices together in runs. An assignment then keeps the last value of each run. Any other
// aggregate is taken within chunks. A run that begins inside a chunk is the only one with its index to do so, and all
// those are written at once. What is left is the first run of each chunk: a sorted scatter again, but a shorter one.

#include "passes/graph/sort_scatters.h"

#include "passes/graph/rewrite.h"
#include "passes/graph/sorts/digits.h"
#include "passes/graph/sorts/matrices.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/lower.h"

namespace tenun {
namespace {

using namespace sorts;

constexpr int64_t kChunk = 32;
/// So few values are taken in order.
constexpr int64_t kMaxRest = 256;
constexpr double kNowhere = -1;

bool is_worth_sorting(const Graph& graph, const Node& node, const Target& target) {
  if (!is_serial_scatter(node) || !target.has_64_bit_integers) return false;
  const int axis = node.get<Indexing>().axis;
  const Node& indices = graph[node.operands[1]];
  const Size length = indices.shape()[axis];
  if (length.estimate() <= CostModel(target).gpu.max_serial_scatter) return false;
  const bool fills_device = indices.elements().estimate() / length.estimate() >= target.threads;
  const bool is_empty = node.elements() == 0 || indices.elements() == 0;
  return !fills_device && !is_empty && length < INT32_MAX - kChunk && node.shape()[axis] < INT32_MAX;
}

/// Adding it changes no number, not even the sign of a zero.
Scalar neutral(Aggregate aggregate, DType dtype) {
  const bool is_float_sum = aggregate == Aggregate::Sum && is_float(dtype);
  return is_float_sum ? Scalar::from_double(dtype, -0.0) : identity(aggregate, dtype);
}

Expr nowhere(Expr keys) { return literal(keys, kNowhere); }

/// Whether each key differs from the one before it, or from the one after it.
Expr begins_run(Expr keys) {
  return apply(Op::Ne, {keys, padded(keys, 1, length_of(keys), Scalar::from_double(DType::I32, kNowhere))});
}
Expr ends_run(Expr keys) {
  const Expr longer = padded(keys, 0, length_of(keys) + 1, Scalar::from_double(DType::I32, kNowhere));
  return apply(Op::Ne, {keys, columns(longer, 1, length_of(keys))});
}

/// The *keys* are the indices as a matrix of I32, without the dimensions along which they are only repeated.
class SortedScatter {
 public:
  SortedScatter(Graph& graph, const Node& node)
      : axis_(node.get<Indexing>().axis),
        aggregate_(node.get<Indexing>().aggregate),
        shape_(graph[node.operands[1]].shape()),
        row_strides_(shape_.size()),
        base_{&graph, node.operands[0]},
        values_{&graph, node.operands[2]} {
    sort(as_keys({&graph, node.operands[1]}));
  }

  NodeId finish() {
    if (aggregate_ == Aggregate::Assign) {
      write(select(ends_run(keys_), keys_, nowhere(keys_)), values_, true);
      return base_.id;
    }
    while (length_of(keys_) > kMaxRest) shorten();
    write(keys_, values_, false);
    return base_.id;
  }

 private:
  /// Indices out of range all become the first that is.
  Expr as_keys(Expr indices) {
    const bool is_view = indices.node().op == Op::View;
    const Strides in_source = is_view ? indices.node().get<Placement>().strides : Strides();
    const Strides in_indices = row_major_strides(shape_);
    Shape kept{shape_[axis_]};
    Strides strides{in_indices[axis_]};
    Size rows = 1;
    for (int dim = static_cast<int>(shape_.size()); dim-- > 0;) {
      if (dim == axis_ || (is_view && is_identical(in_source[dim], 0))) continue;
      kept.insert(kept.begin(), shape_[dim]);
      strides.insert(strides.begin(), in_indices[dim]);
      row_strides_[dim] = rows;
      rows = rows * shape_[dim];
    }
    const Expr matrix = reshaped(view(indices, kept, strides, row_major(kept.size())), {rows, shape_[axis_]});
    const Expr limit = size_value(matrix, extent());
    return cast(select((literal(matrix, 0) <= matrix) & (matrix < limit), matrix, limit), DType::I32);
  }

  void sort(Expr keys) {
    int bits = 4;
    while (bits < 32 && (int64_t{1} << bits) <= extent()) bits += 4;
    const Expr order = order_by_digits({cast(keys, DType::U32), bits});
    keys_ = gather(keys, order);
    const Expr places = spread(order);
    values_ = places.add({Op::Gather, values_.node().type, {values_.id, places.id}, Indexing{axis_}});
  }

  void shorten() {
    const Size rows = rows_of(keys_);
    const Size chunks = ceil_div(length_of(keys_), kChunk);
    const Size length = chunks * kChunk;
    const Expr keys = padded(keys_, 0, length, Scalar::from_double(DType::I32, kNowhere));
    const Expr place = reshaped(positions(keys, DType::I32, {rows * chunks, kChunk}, 1), {rows, length});
    const Expr begins_inside = begins_run(keys) & (place > 0);
    const Expr starts = reshaped(select(begins_inside, place, 0), {rows * chunks, kChunk});
    const Expr slots = starts.add({Op::Scan, starts.node().type, {starts.id}, Indexing{1, Aggregate::Max}, {0, 1}});
    const Expr totals = aggregate_in_chunks(spread(reshaped(slots, {rows, length})), chunks);
    write(select(begins_inside, keys, nowhere(keys)), totals, true);

    keys_ = view(keys, {rows, chunks}, {length, kChunk}, {0, 1});
    Strides strides = row_major_strides(with_length(length));
    strides[axis_] = strides[axis_] * kChunk;
    values_ = view(totals, with_length(chunks), strides, row_major(shape_.size()));
  }

  /// Each value goes to its slot in its own chunk.
  Expr aggregate_in_chunks(Expr slots, Size chunks) const {
    const Scalar none = neutral(aggregate_, dtype_of(values_));
    const Shape whole = with_length(chunks * kChunk);
    const Expr values = slots.add({Op::Pad, {none.dtype, whole}, {values_.id}, Padding{Sizes(whole.size()), none}});
    Shape split = with_length(kChunk);
    split.insert(split.begin() + axis_, chunks);
    const NodeId empty = constant(values, none, split).id;
    const NodeId split_slots = reshaped(slots, split).id;
    const NodeId split_values = reshaped(values, split).id;
    const Indexing within{axis_ + 1, aggregate_};
    return reshaped(values.add({Op::Scatter, {none.dtype, split}, {empty, split_slots, split_values}, within}), whole);
  }

  void write(Expr keys, Expr values, bool is_unique) {
    const NodeId indices = spread(keys).id;
    const Indexing indexing{axis_, aggregate_, is_unique};
    base_ = base_.add({Op::Scatter, base_.node().type, {base_.id, indices, values.id}, indexing});
  }

  /// Gives a matrix the dimensions of the values.
  Expr spread(Expr matrix) const {
    Strides strides = row_strides_;
    for (Size& stride : strides) stride = stride * length_of(matrix);
    strides[axis_] = 1;
    return view(matrix, with_length(length_of(matrix)), strides, row_major(shape_.size()));
  }

  Shape with_length(Size length) const {
    Shape shape = shape_;
    shape[axis_] = length;
    return shape;
  }

  Size extent() const { return base_.node().shape()[axis_]; }

  int axis_;
  Aggregate aggregate_;
  Shape shape_;          ///< Of the indices.
  Strides row_strides_;  ///< In rows of the keys, for each dimension of that shape.
  Expr base_;
  Expr values_;
  Expr keys_;
};

}  // namespace

Graph sort_scatters(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Graph& result, Node node) {
    return is_worth_sorting(result, node, target) ? SortedScatter(result, node).finish() : result.add(std::move(node));
  });
}

}  // namespace tenun
