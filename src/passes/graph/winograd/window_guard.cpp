// A transformed result errs in proportion to all that its tile reads, and may be kept only if its own terms are not far
// smaller than that. Summing their sizes would cost as much as the convolution, so both are bounded by norms.
//
// Let u be the sizes of a window's inputs, each times the size of its channel's weights, and v a scaled filter. Each v
// is at least kFloor less its deficit, so by Cauchy and Schwarz the sizes of the terms add up to
//
//     u . v  >=  kFloor |u|_1 - |deficits|_2 |u|_2,
//
// while no sum that the tile makes passes a small multiple of |u of the tile|_2 |v|_2. The norms take one pass over the
// data. They also serve as fingerprints of the windows: rounding depends on the place in a tile, so windows that occur
// twice are summed directly, which keeps their results tied.

#include "passes/graph/winograd/window_guard.h"

#include <algorithm>

#include "passes/graph/rewrite.h"
#include "passes/graph/winograd/filter_bounds.h"
#include "passes/graph/winograd/repeats.h"
#include "passes/graph/winograd/tables.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun::f43 {
namespace {

/// The least share of the tile's bound that the bound on a result's own terms must reach. As the latter counts weights
/// with a sixteenth of their mean size, the terms themselves are most often far larger.
constexpr double kMinTerms = 1.0 / 1024;
/// The least share of the tile's typical size that a window's inputs must have, even if all meet the weakest tap.
constexpr double kMinWindow = 1.0 / 6;
/// A tap with under a quarter of the mean one's size leaves no room for any range.
constexpr double kMinEvenness = 1.0 / 16;
/// Below this, squares have underflowed.
constexpr double kMinEnergy = 1e-30;

/// Sums what has been computed for each pixel of the data over the convolution's windows, or over its tiles.
class WindowSums {
 public:
  explicit WindowSums(const Convolution& convolution) : convolution_(convolution), node_(convolution.node) {
    auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(node_.attributes);
    maps = {maps[convolution.data_operand()]};
    for (int dim = 0; dim < node_.rank(); ++dim) {
      if (!depends_on(maps[0], dim)) node_.type.shape[dim] = 1;
    }
    reduced[convolution.channel - node_.rank()] = 1;
  }

  Expr over_windows(Expr pixels) const { return sum(node_, pixels); }

  /// Each result of a tile gets the tile's sum.
  Expr over_tiles(Expr pixels) const {
    Node tiles = node_;
    auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(tiles.attributes);
    for (const Window& window : convolution_.windows) {
      Affine& sliding = maps[0][window.data_dim];
      sliding.offset -= window.direction > 0 ? 0 : kTaps - 1;
      sliding.coefficients[window.position] = kTile;
      sliding.coefficients[window.tap] = 1;
      reduced[window.tap - tiles.rank()] = kPoints;
      tiles.type.shape[window.position] = ceil_div(tiles.shape()[window.position], kTile);
    }
    Expr sums = sum(std::move(tiles), pixels);
    for (const Window& window : convolution_.windows) sums = repeat_along(sums, window.position);
    return sums;
  }

 private:
  static Expr sum(Node node, Expr pixels) {
    node.operands = {pixels.id};
    drop_unit_indices(node);
    return pixels.add(std::move(node));
  }

  Expr repeat_along(Expr tiles, int dim) const {
    Shape shape = tiles.node().shape();
    Strides strides = row_major_strides(shape);
    shape.insert(shape.begin() + dim + 1, kTile);
    strides.insert(strides.begin() + dim + 1, 0);
    const Expr repeated = view(tiles, shape, std::move(strides), row_major(shape.size()));
    Strides joined = row_major_strides(shape);
    joined.erase(joined.begin() + dim);
    shape.erase(shape.begin() + dim);
    shape[dim] = node_.shape()[dim];
    return view(repeated, std::move(shape), std::move(joined), node_.layout);
  }

  const Convolution& convolution_;
  Node node_;
};

FilterBounds filter_bounds_of(Graph& graph, const Convolution& convolution) {
  const Node& node = convolution.node;
  const auto dim_of = [&](int index) { return walked_dim(graph, node, convolution.other_operand(), index); };
  std::vector<int> term_dims;
  for (int index = node.rank(); index < std::ssize(index_extents(node)); ++index) term_dims.push_back(dim_of(index));
  return bound_filters({&graph, node.operands[convolution.other_operand()]}, term_dims, dim_of(convolution.channel));
}

}  // namespace

Expr pixels_to_sum_directly(Graph& graph, const Convolution& convolution) {
  const FilterBounds filters = filter_bounds_of(graph, convolution);

  const Expr data{&graph, convolution.node.operands[convolution.data_operand()]};
  const int channel_dim = walked_dim(graph, convolution.node, convolution.data_operand(), convolution.channel);
  Shape channels(data.node().rank(), 1);
  channels[channel_dim] = data.node().shape()[channel_dim];
  const Expr channel_sizes = reshape(filters.channel_sizes, channels, data.node().layout);
  const Expr sizes = abs(data) * channel_sizes;
  const Expr pixel_sums = reduce(Aggregate::Sum, sizes, {channel_dim});
  const Expr pixel_energies = reduce(Aggregate::Sum, square(sizes), {channel_dim});

  const WindowSums sums(convolution);
  const Expr window_sums = sums.over_windows(pixel_sums);
  const Expr window_energies = sums.over_windows(pixel_energies);
  const Expr repeats = is_repeated(window_sums, window_energies);
  // A tile reads twice a window's inputs along each of its axes.
  const double windows_a_tile = 1 << convolution.windows.size();
  const Expr typical_energies = sums.over_tiles(pixel_energies) * (1 / windows_a_tile);

  // All these comparisons fail if a number is not finite.
  const Expr own_terms = window_sums * kFloor - filters.deficit * sqrt(window_energies);
  const Expr has_terms = filters.norm * sqrt(typical_energies) * kMinTerms < own_terms;
  const Expr is_in_range = typical_energies * (kMinWindow * kMinWindow) < window_energies * filters.evenness;
  const Expr is_safe = has_terms & is_in_range & (filters.evenness > kMinEvenness) & (window_energies > kMinEnergy);
  return stored(~is_safe | repeats);
}

Expr tiles_to_transform(Expr direct, const Convolution& convolution) {
  Node tiles = direct.node();
  const size_t count = tiles.rank() + convolution.windows.size();
  Contraction any{Aggregate::Max, {}, {{}}};
  for (int dim = 0; dim < tiles.rank(); ++dim) any.maps[0].push_back(single_index(dim, count));
  for (const Window& window : convolution.windows) {
    Sizes& coefficients = any.maps[0][window.position].coefficients;
    coefficients[window.position] = kTile;
    coefficients[tiles.rank() + any.reduced.size()] = 1;
    any.reduced.push_back(kTile);
    tiles.type.shape[window.position] = ceil_div(tiles.shape()[window.position], kTile);
  }
  return direct.add({Op::Contract, tiles.type, {(~direct).id}, std::move(any), tiles.layout});
}

}  // namespace tenun::f43
