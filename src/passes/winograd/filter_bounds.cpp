#include "passes/winograd/filter_bounds.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "passes/winograd/tables.h"

namespace tenun::f43 {
namespace {

/// Keeps data that is finite when scaled from overflowing in its transform.
constexpr double kLeastChannelSize = 1e-12;
constexpr double kLeastFilterSize = 1e-30;
/// Any positive sizes give true bounds, so they are taken from no more than this many filters or channels.
constexpr int64_t kSample = 64;
/// A little less than the share of a filter that one masked tap takes.
constexpr double kMostEmptyShare = 0.99 / (kTaps * kTaps);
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

/// Sums over some dimensions of a filter's shape, and spreads the results over it again.
class Summer {
 public:
  Summer(Node weights, std::vector<int> dims)
      : weights_(std::move(weights)), outer_(std::move(dims)), inner_(short_inner_dims(weights_, outer_)) {
    for (const int dim : outer_) count_ *= static_cast<double>(weights_.shape()[dim]);
    std::erase_if(outer_, [&](int dim) { return std::ranges::count(inner_, dim) > 0; });
  }

  double count() const { return count_; }

  Expr sum(Expr values) const {
    const Expr partial = reduce(Aggregate::Sum, values, outer_);
    return inner_.empty() ? partial : reduce(Aggregate::Sum, stored(partial), inner_);
  }

  /// The mean over the first positions of each dimension.
  Expr estimate_mean(Expr values) const {
    Shape shape = weights_.shape();
    double count = count_;
    for (const int dim : outer_) {
      shape[dim] = std::min(shape[dim], kSample);
      count *= static_cast<double>(shape[dim]) / static_cast<double>(weights_.shape()[dim]);
    }
    return sum(view(values, shape, row_major_strides(weights_.shape()), weights_.layout)) * (1 / count);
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
  double count_ = 1;
};

Expr reciprocal(Expr value) { return apply(Op::Div, {literal(value, 1), value}); }

}  // namespace

FilterBounds bound_filters(Expr weights, const std::vector<int>& term_dims, int channel_dim) {
  std::vector<int> other_dims = row_major(weights.node().rank());
  std::erase(other_dims, channel_dim);
  const Summer by_channel(weights.node(), other_dims);
  const Summer by_filter(weights.node(), term_dims);

  const Expr channel_means = by_channel.estimate_mean(abs(weights));
  const Expr channel_sizes = stored(channel_means + literal(weights, kLeastChannelSize));
  const Expr channel_scales = by_channel.spread(stored(reciprocal(channel_sizes)));

  const Expr filter_means = by_filter.estimate_mean(abs(weights) * channel_scales);
  const Expr filter_scales = by_filter.spread(stored(reciprocal(filter_means + literal(weights, kLeastFilterSize))));

  const Expr scaled = abs(weights) * channel_scales * filter_scales;
  const Expr deficits = by_filter.sum(square(select(scaled < kFloor, literal(scaled, kFloor) - scaled, 0)));
  const Expr squares = by_filter.sum(square(scaled));
  const Expr fractions = by_filter.sum(fraction(weights));

  // Users count on exact sums of whole numbers, and on a result that ignores a masked tap to the last bit. A filter of
  // zeros gives zeros either way. A weight that is not finite fails every comparison.
  const Expr has_all_taps = deficits < kMostEmptyShare * by_filter.count() * kFloor * kFloor;
  const Expr is_plain = has_all_taps & (fractions > 0) & (squares > 0);
  const Expr deficits_that_count = select(is_zero(squares), literal(squares, 0), select(is_plain, deficits, HUGE_VAL));
  const Expr filter_deficits = stored(deficits_that_count);
  const Expr filter_squares = stored(squares);
  const auto root_of_largest = [](Expr values) { return stored(sqrt(reduce_all(Aggregate::Max, values))); };
  return {channel_sizes, root_of_largest(filter_deficits), root_of_largest(filter_squares)};
}

}  // namespace tenun::f43
