#include "passes/graph/winograd/filter_bounds.h"

#include <algorithm>
#include <ranges>

namespace tenun::f43 {
namespace {

/// Keeps data that is finite when scaled from overflowing in its transform.
constexpr double kMinChannelSize = 1e-12;
constexpr double kMinFilterSize = 1e-30;
/// Any positive sizes give true bounds, so they are taken from no more than this many filters or channels.
constexpr int64_t kSample = 64;
constexpr int64_t kShortRun = 16;

/// Those of `dims` that lie innermost in memory, if they are too short to fill vectors, as taps are. Sums over them
/// come last and in passes of their own, so that the passes over all weights run along whole rows.
std::vector<int> short_inner_dims(const Node& weights, const std::vector<int>& dims) {
  std::vector<int> inner;
  int64_t run = 1;
  for (const int dim : weights.layout | std::views::reverse) {
    if (weights.shape()[dim] == 1) continue;
    if (std::ranges::count(dims, dim) == 0) break;
    inner.push_back(dim);
    run *= weights.shape()[dim];
  }
  return run < kShortRun ? inner : std::vector<int>();
}

/// Averages over some dimensions of a filter's shape, and spreads the results over it again.
class Averager {
 public:
  Averager(Node weights, std::vector<int> dims)
      : weights_(std::move(weights)), outer_(std::move(dims)), inner_(short_inner_dims(weights_, outer_)) {
    std::erase_if(outer_, [&](int dim) { return std::ranges::count(inner_, dim) > 0; });
  }

  /// The mean over the first positions of each dimension.
  Expr estimate(Expr values) const {
    Shape shape = weights_.shape();
    for (const int dim : outer_) shape[dim] = std::min<Size>(shape[dim], kSample);
    const Expr sample = view(values, shape, row_major_strides(weights_.shape()), weights_.layout);
    const Expr partial = reduce(Aggregate::Sum, sample, outer_);
    const Expr sums = inner_.empty() ? partial : reduce(Aggregate::Sum, stored(partial), inner_);
    return sums * (static_cast<double>(sums.node().elements()) / static_cast<double>(element_count(shape)));
  }

  Expr spread(Expr results) const {
    if (inner_.empty()) return results;
    Node rows = results.node();
    for (const int dim : inner_) rows.type.shape[dim] = weights_.shape()[dim];
    return stored(broadcast(results, rows));
  }

 private:
  Node weights_;
  std::vector<int> outer_;
  std::vector<int> inner_;
};

Expr reciprocal(Expr value) { return apply(Op::Div, {literal(value, 1), value}); }

}  // namespace

FilterBounds bound_filters(Expr weights, const std::vector<int>& term_dims, int channel_dim) {
  std::vector<int> other_dims = row_major(weights.node().rank());
  std::erase(other_dims, channel_dim);
  const Averager by_channel(weights.node(), other_dims);
  const Averager by_filter(weights.node(), term_dims);

  const Expr channel_means = by_channel.estimate(abs(weights));
  const Expr channel_sizes = stored(channel_means + literal(weights, kMinChannelSize));
  const Expr channel_scales = by_channel.spread(stored(reciprocal(channel_sizes)));

  const Expr filter_means = by_filter.estimate(abs(weights) * channel_scales);
  // A filter whose sample is whole is taken to be whole throughout.
  const Expr fractions = stored(by_filter.estimate(fraction(weights)));
  const Expr filter_scales = by_filter.spread(stored(reciprocal(filter_means + literal(weights, kMinFilterSize))));

  const Expr scaled = abs(weights) * channel_scales * filter_scales;
  const auto by_tap = [&](Expr values) { return stored(reduce(Aggregate::Sum, values, {channel_dim})); };
  const Expr tap_deficits = by_tap(square(select(scaled < kFloor, literal(scaled, kFloor) - scaled, 0)));
  const Expr tap_squares = by_tap(square(scaled));

  std::vector<int> tap_dims = term_dims;
  std::erase(tap_dims, channel_dim);
  const Expr deficits = reduce(Aggregate::Sum, tap_deficits, tap_dims);
  const Expr squares = reduce(Aggregate::Sum, tap_squares, tap_dims);
  const Expr weakest = reduce(Aggregate::Min, tap_squares, tap_dims);
  const auto taps = static_cast<double>(tap_squares.node().elements()) / static_cast<double>(squares.node().elements());

  // Users count on exact sums of whole numbers. A filter of zeros gives zeros either way, so it bounds nothing.
  const Expr evenness = select(fractions > 0, apply(Op::Div, {weakest * taps, squares}), 0);
  const Expr is_empty = is_zero(squares);
  const Expr filter_deficits = stored(select(~is_empty, deficits, 0));
  const Expr filter_squares = stored(squares);
  const Expr filter_evenness = stored(select(~is_empty, evenness, 1));
  return {.channel_sizes = channel_sizes,
          .deficit = stored(sqrt(reduce_all(Aggregate::Max, filter_deficits))),
          .norm = stored(sqrt(reduce_all(Aggregate::Max, filter_squares))),
          .evenness = stored(reduce_all(Aggregate::Min, filter_evenness))};
}

}  // namespace tenun::f43
