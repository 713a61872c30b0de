// Every value here is a matrix whose rows are sorted on their own. An *order* is a matrix of positions, and *keys* are
// integers that ascend as the elements are to be sorted.

#include "passes/graph/expand_sorts.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "graph/sorting.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/sorts/digits.h"
#include "passes/graph/sorts/matrices.h"
#include "schedule/cost/cost_model.h"

namespace tenun {
namespace {

using namespace sorts;

/// Up to this length, comparing all pairs side by side costs less than the gathers of a merge.
constexpr int64_t kLongestCounted = 128;
/// And up to this one, less than a kernel that takes a row at a time.
constexpr int64_t kLongestCountedOnCpu = 32;
/// Shorter blocks do not fill a vector.
constexpr int64_t kMinBlock = 16;
/// A shorter part of a row does not pay for being merged.
constexpr int64_t kMinPart = int64_t{1} << 14;
/// About the instructions that a radix sort takes for each element.
constexpr int64_t kRadixWork = 30;

/// The first `count` columns of the order in which each element has its rank.
Expr order_from_ranks(Expr ranks, Size count) {
  return placed(positions(ranks, dtype_of(ranks), Shape(ranks.node().shape()), 1), ranks, count);
}

Expr float_keys(Expr x) {
  const DType dtype = dtype_of(x);
  const DType wide = float_key_type(dtype);
  const Expr bits = cast(apply(Op::Bitcast, {x}, is_half(dtype) ? DType::I16 : wide), wide);
  const auto binary = [](Op op, Expr a, Expr b) { return apply(op, {a, b}); };
  const auto choose = [](Expr condition, Expr a, Expr b) { return select(condition, a, b); };
  return float_key(dtype, bits, [&](Scalar value) { return constant(x, value); }, binary, choose);
}

Expr keys_of(Expr x, bool descending) {
  Expr keys = x;
  if (is_float(dtype_of(x))) keys = float_keys(x);
  if (size_of(dtype_of(keys)) < 4) keys = cast(keys, DType::I32);
  return descending ? ~keys : keys;
}

int key_bits(Expr x) { return static_cast<int>(8 * size_of(dtype_of(x))); }

/// With its sign bit flipped, a signed key ascends as an unsigned one.
NaturalKeys natural_keys(Expr x, bool descending) {
  const int bits = key_bits(x);
  const DType dtype = bits == 64 ? DType::U64 : DType::U32;
  const bool is_signed = is_float(dtype_of(x)) || is_signed_integer(dtype_of(x));
  const uint64_t top = uint64_t{1} << (bits - 1);
  const Expr flipped = apply(Op::Xor, {cast(keys_of(x, descending), dtype), constant(x, {dtype, is_signed ? top : 0})});
  return {flipped & constant(x, {dtype, top | (top - 1)}), bits};
}

/// A value that no other follows.
Scalar last_value(DType dtype, bool descending) {
  if (descending) return Scalar::lowest(dtype);
  return is_float(dtype) ? Scalar::from_double(dtype, NAN) : Scalar::highest(dtype);
}

/// Sorted stretches, one a row.
struct Runs {
  Expr keys;
  Expr origins;  ///< Each key's position in the row that is being sorted.

  Runs at(Expr places) const { return {gather(keys, places), gather(origins, places)}; }
  /// With each two neighbours in one row.
  Runs paired() const {
    const Shape shape{rows_of(keys) / 2, 2 * length_of(keys)};
    return {reshaped(keys, shape), reshaped(origins, shape)};
  }
};

/// Finds the first `count` columns of an order.
class Sorter {
 public:
  Sorter(bool descending, DType index, SortAbilities abilities)
      : descending_(descending), index_(index), cpu_(abilities.cpu), sorts_integers_(abilities.sorts_integers) {}

  Expr order(Expr x, Size count) const {
    if (length_of(x) == 1) return constant(x, {index_, 0}, {rows_of(x), 1});
    if (dtype_of(x) == DType::Bool) return partition(descending_ ? x : ~x, count);
    const Size block = block_for(length_of(x), count);
    if (block >= kMinBlock && count * block < length_of(x)) return order_best_blocks(x, count, block);
    const Expr keys = keys_of(x, descending_);
    if (is_identical(count, 1)) return first_where(keys <= reduce(Aggregate::Min, keys, {1}), index_);
    if (sorts_integers_) return columns(by_method(Sorting::Method::Any, keys, zero(keys), length_of(x)), 0, count);
    if (is_short(x)) return count_ranks(keys, count);
    if (key_bits(x) <= 32 && takes_digits(x)) return columns(order_by_digits(natural_keys(x, descending_)), 0, count);
    const int64_t parts = cpu_ != nullptr ? parts_for_threads(keys, count) : parts_to_count(keys);
    return parts == 1 ? radix_sort(keys, zero(keys), count) : merge_sort(keys, count, parts);
  }

  /// The same from the rank `first` on.
  Expr order_from(Expr x, Expr first, Size count) const {
    if (cpu_ != nullptr && !is_short(x)) return radix_sort(keys_of(x, descending_), first, count);
    const Expr start = minimum(apply(Op::Max, {first, zero(x)}), size_value(first, length_of(x) - count));
    if (is_identical(count, 1) && takes_digits(x))
      return select_by_digits(natural_keys(x, descending_), cast(start, index_));
    return gather(order(x, length_of(x)), positions(x, DType::I64, {rows_of(x), count}, 1) + start);
  }

 private:
  static Expr zero(Expr beside) { return constant(beside, {DType::I64, 0}); }

  bool is_short(Expr x) const { return length_of(x) <= (cpu_ != nullptr ? kLongestCountedOnCpu : kLongestCounted); }

  /// Whether the plain primitives would take more rounds of merging than passes over the digits.
  bool takes_digits(Expr x) const {
    if (cpu_ != nullptr || sorts_integers_ || index_ != DType::I32 || dtype_of(x) == DType::Bool) return false;
    return length_of(x).estimate() > (kLongestCounted << radix_passes(key_bits(x)));
  }

  /// Leaves about as many blocks as the best of them have elements.
  static int64_t block_for(Size length, Size count) {
    const auto ratio = static_cast<double>(length.estimate()) / static_cast<double>(count.estimate());
    return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::sqrt(2 * ratio))));
  }

  static int64_t parts_to_count(Expr keys) {
    int64_t parts = 2;
    while (parts * kLongestCounted < length_of(keys)) parts *= 2;
    return parts;
  }

  int64_t parts_for_threads(Expr keys, Size count) const {
    const int64_t length = length_of(keys).estimate();
    if (2 * count.estimate() < length) return 1;
    int64_t parts = 1;
    while (parts * rows_of(keys).estimate() < cpu_->threads && length / parts >= 2 * kMinPart) parts *= 2;
    return parts;
  }

  Expr by_method(Sorting::Method method, Expr x, Expr first, Size count, std::optional<Expr> third = {}) const {
    const Sorting sorting{method == Sorting::Method::Partition, method};
    Node node{Op::Sort, {index_, {rows_of(x), count}}, {x.id, first.id}, sorting, {0, 1}};
    if (third) node.operands.push_back(third->id);
    return x.add(std::move(node));
  }

  /// The first elements lie in the blocks whose own first elements come first. One sweep finds those, at the speed of
  /// memory, and only they are sorted.
  Expr order_best_blocks(Expr x, Size count, int64_t block) const {
    const Size rows = rows_of(x);
    const Size blocks = ceil_div(length_of(x), block);
    const Expr whole = padded(x, 0, blocks * block, last_value(dtype_of(x), descending_));
    const Expr split = reshaped(whole, {rows, blocks, block});
    const Expr leaders = reshaped(reduce(Aggregate::Min, keys_of(split, descending_), {2}), {rows, blocks});
    const Sorter ascending(false, index_, {cpu_, sorts_integers_});
    // The blocks keep their order, so that equal elements do.
    const Expr best = ascending.order(leaders, count);
    const Expr chosen = gather(best, ascending.order(best, count));
    const Expr candidates = gather(split, view(chosen, {rows, count, block}, {count, 1, 0}, {0, 1, 2}));
    const Expr places = order(reshaped(candidates, {rows, count * block}), count);
    const Expr width = literal(places, static_cast<double>(block));
    const Expr which = apply(Op::Div, {places, width});
    return (gather(chosen, which) - which) * width + places;
  }

  /// A key's rank is the number of those that go before it.
  Expr count_ranks(Expr keys, Size count) const {
    const Size rows = rows_of(keys);
    const Size length = length_of(keys);
    const Shape pairs{rows, length, length};
    const Expr other = view(keys, pairs, {length, 1, 0}, {0, 1, 2});
    const Expr own = view(keys, pairs, {length, 0, 1}, {0, 1, 2});
    const Expr is_earlier = positions(keys, index_, pairs, 1) < positions(keys, index_, pairs, 2);
    const Expr goes_before = select(is_earlier, other <= own, other < own);
    return order_from_ranks(reshaped(reduce(Aggregate::Sum, cast(goes_before, index_), {1}), {rows, length}), count);
  }

  /// The true elements go first, so a running count of them gives all ranks. A CPU needs it only for each chunk.
  Expr partition(Expr flags, Size count) const {
    const Size length = length_of(flags);
    if (cpu_ != nullptr && is_identical(rows_of(flags), 1)) {
      const Size chunks = ceil_div(length, Sorting::kChunk);
      const Expr whole = padded(flags, 0, chunks * Sorting::kChunk, {DType::Bool, 0});
      const Expr sums = reduce(Aggregate::Sum, cast(reshaped(whole, {chunks, Sorting::kChunk}), DType::I32), {1});
      const Expr before =
          running_sum(padded(cast(reshaped(sums, {1, chunks}), DType::I64), 1, chunks + 1, {DType::I64, 0}));
      return by_method(Sorting::Method::Partition, flags, zero(flags), count, before);
    }
    const Expr seen = running_sum(cast(flags, index_));
    const Expr place = positions(flags, index_, {rows_of(flags), length}, 1);
    const Expr rank_if_false = place - seen + columns(seen, length - 1, 1);
    return order_from_ranks(select(flags, seen - literal(seen, 1), rank_if_false), count);
  }

  Expr radix_sort(Expr keys, Expr first, Size count) const {
    // A key and its position are stored in the same type.
    if (size_of(dtype_of(keys)) < size_of(index_)) keys = cast(keys, DType::I64);
    const CostModel::Tasks costs = CostModel(*cpu_).tasks;
    const int64_t worthwhile = ceil_div(keys.node().elements().estimate() * kRadixWork, costs.min_work);
    const int64_t tasks =
        std::max<int64_t>(std::min({rows_of(keys).estimate(), worthwhile, cpu_->threads * costs.per_thread}), 1);
    const Size scratch = 4 * (length_of(keys) + cpu_->lanes(dtype_of(keys)));
    const Expr blank = keys.add({Op::Blank, {dtype_of(keys), {tasks, scratch}}, {}, {}, {0, 1}});
    return by_method(Sorting::Method::Radix, keys, first, count, blank);
  }

  /// Sorts the parts of each row, which number a power of two, and merges them in pairs.
  Expr merge_sort(Expr keys, Size count, int64_t parts) const {
    const Size rows = rows_of(keys);
    const Size part = ceil_div(length_of(keys), parts);
    const Shape split{rows * parts, part};
    const Expr places = positions(keys, index_, {rows, parts * part}, 1);
    Expr whole = padded(keys, 0, parts * part, Scalar::highest(dtype_of(keys)));
    // The padding stays last if it is as great as any key. If it is no greater, a radix sort needs no further digits.
    if (cpu_ != nullptr && !exact_quotient(length_of(keys), parts))
      whole = minimum(whole, reduce(Aggregate::Max, keys, {1}));
    Runs runs{reshaped(whole, split), reshaped(places, split)};
    runs = runs.at(cpu_ != nullptr ? radix_sort(runs.keys, zero(keys), part)
                                   : count_ranks(runs.keys, std::min(part, count)));
    for (; parts > 1; parts /= 2) {
      const Runs pairs = runs.paired();
      const Size length = length_of(pairs.keys);
      runs = pairs.at(cpu_ != nullptr ? by_method(Sorting::Method::Merge, pairs.keys, zero(keys), length)
                                      : merge_by_search(pairs.keys, std::min(length, count)));
    }
    return columns(runs.origins, 0, count);
  }

  /// Each place of the result searches for how many of those before it the row's first half fills.
  Expr merge_by_search(Expr keys, Size count) const {
    const Size half = length_of(keys) / 2;
    const Expr place = positions(keys, index_, {rows_of(keys), count}, 1);
    const Expr width = size_value(place, half);
    const Expr most = minimum(place, width);
    const auto second_after = [&](Expr taken) { return place - taken + width; };
    const auto first_wins = [&](Expr first, Expr second) { return gather(keys, first) <= gather(keys, second); };
    int64_t step = 1;
    while (2 * step <= half) step *= 2;
    Expr first = place - most;
    for (; step > 0; step /= 2) {
      const Expr taken = first + literal(first, static_cast<double>(step));
      first = select((taken <= most) & first_wins(taken - literal(taken, 1), second_after(taken)), taken, first);
    }
    const Expr second = second_after(first);
    const Expr takes_first = (first < width) & ((width + width <= second) | first_wins(first, second));
    return select(takes_first, first, second);
  }

  bool descending_;
  DType index_;
  const Target* cpu_;
  bool sorts_integers_;
};

NodeId expand(Graph& graph, const Node& node, SortAbilities abilities) {
  if (node.elements() == 0) return graph.add({Op::Constant, node.type, {}, Scalar{node.dtype(), 0}});
  // Recorded nodes have no layouts.
  const auto operand = [&](size_t position) {
    return reshaped({&graph, node.operands[position]}, Shape(graph[node.operands[position]].shape()));
  };
  const Node& first = graph[node.operands[1]];
  const bool is_from_start = first.op == Op::Constant && first.get<Scalar>().bits == 0;
  const Sorter sorter(node.get<Sorting>().descending, node.dtype(), abilities);
  const Expr x = operand(0);
  const Size count = node.shape()[1];
  return is_from_start ? sorter.order(x, count).id : sorter.order_from(x, operand(1), count).id;
}

bool is_sort(const Node& node) { return node.op == Op::Sort; }

}  // namespace

bool has_sorts(const Graph& graph) { return std::ranges::any_of(graph.nodes, is_sort); }

Graph expand_sorts(const Graph& graph, SortAbilities abilities) {
  return rewrite(graph, [&](Graph& result, Node node) {
    return is_sort(node) ? expand(result, node, abilities) : result.add(std::move(node));
  });
}

}  // namespace tenun
