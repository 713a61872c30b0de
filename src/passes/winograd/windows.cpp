#include "passes/winograd/windows.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "passes/node_kinds.h"
#include "passes/pair_halves.h"
#include "passes/winograd/tables.h"
#include "schedule/product_shape.h"

namespace tenun::f43 {
namespace {

int64_t index_count(const Affine& affine) {
  return std::ssize(affine.coefficients) - std::ranges::count(affine.coefficients, 0);
}

std::optional<Window> window_at(const Graph& graph, const Node& node, const ProductShape& product, int position,
                                int tap) {
  const Shape extents = index_extents(node);
  const std::vector<Affine>& data = node.get<Contraction>().maps[1 - product.column_operand];
  const std::vector<Affine>& other = node.get<Contraction>().maps[product.column_operand];
  const bool sums_taps = tap >= node.rank();
  const int summed = sums_taps ? tap : position;
  const int data_dim = only_reader(data, position);
  const int other_dim = only_reader(other, summed);
  if (extents[tap] != kTaps || sums_taps == (position >= node.rank()) || data_dim < 0 || other_dim < 0 ||
      only_reader(data, tap) != data_dim || depends_on(other, sums_taps ? position : tap)) {
    return std::nullopt;
  }
  const int64_t direction = data[data_dim].coefficients[tap];
  const bool slides = index_count(data[data_dim]) == 2 && data[data_dim].coefficients[position] == 1 &&
                      (direction == 1 || (direction == -1 && sums_taps));
  const bool whole = index_count(other[other_dim]) == 1 && other[other_dim].coefficients[summed] == 1 &&
                     other[other_dim].offset == 0 &&
                     graph[node.operands[product.column_operand]].shape()[other_dim] == extents[summed];
  return slides && whole ? std::optional(Window{position, tap, direction, data_dim, other_dim, sums_taps})
                         : std::nullopt;
}

/// The multiply-adds saved, less the worth of the further traffic and launches.
double gain(const Graph& graph, const Node& node, const ProductShape& product, const std::vector<Window>& windows,
            const Target& target) {
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const Shape extents = index_extents(node);
  double growth = 1;
  double taps = 1;
  double filter_growth = 1;
  for (const Window& window : windows) {
    growth *= real(ceil_div(extents[window.position], kTile) * kPoints) / real(extents[window.position]);
    taps *= kTaps;
    filter_growth *= real(kPoints) / kTaps;
  }
  const bool sums_taps = windows[0].sums_taps;
  const double data = real(graph[node.operands[1 - product.column_operand]].elements());
  const double other = real(graph[node.operands[product.column_operand]].elements());
  const double result = real(node.elements());
  // A filter that stays the same is transformed once, and after that only read.
  const Node& filter = graph[node.operands[product.column_operand]];
  const double passes = filter.op == Op::Input && !filter.get<Slot>().dying ? 1 : 2;
  // On a CPU it then comes from memory, while slices keep the rest in cache.
  const double filter_weight = passes == 1 && !target.is_gpu() ? 1.5 : 1;
  const double traffic =
      2 * growth * (data + (sums_taps ? result : other)) +
      (sums_taps ? filter_weight * (passes * filter_growth - 1) * other : 2 * filter_growth * result);
  const double direct = suits_pairs(graph, node, target) ? 0.5 : 1;
  return real(element_count(extents)) * (direct - growth / taps) - real(target.element_fmas) * traffic -
         3 * real(target.launch_fmas());
}

/// Matrix units are faster than the transforms, whose results they could not take.
bool suits_matrix_units(const Graph& graph, const Node& node, const Target& target) {
  return std::ranges::all_of(node.operands, [&](NodeId id) { return target.has_tiles(narrowest_type(graph, id)); });
}

/// Users count on exact sums of whole numbers. Looks back through a few operations.
bool holds_integers(const Graph& graph, NodeId id, int depth = 8) {
  const Node& node = graph[id];
  const auto is_one_of = [&](auto... ops) { return ((node.op == ops) || ...); };
  if (!is_float(node.dtype()) || is_one_of(Op::Floor, Op::Ceil, Op::Trunc, Op::Round)) return true;
  return depth > 0 && is_one_of(Op::View, Op::Cast, Op::Neg, Op::Abs, Op::Add, Op::Sub, Op::Mul) &&
         std::ranges::all_of(node.operands, [&](NodeId operand) { return holds_integers(graph, operand, depth - 1); });
}

/// The first of the last two dimensions that are read through windows, as an image's are. Along a sequence or a film's
/// time, a tile would let later inputs disturb earlier results.
std::optional<int> first_image_dim(const std::vector<Affine>& map) {
  int found = 0;
  for (int dim = static_cast<int>(map.size()); dim-- > 0;) {
    if (index_count(map[dim]) > 1 && ++found == 2) return dim;
  }
  return std::nullopt;
}

/// A film's time has two dimensions of the result after it, though one of them may have a single tap and no window.
bool runs_along_time(const Node& node, const ProductShape& product, const Window& window) {
  const std::vector<Affine>& map = node.get<Contraction>().maps[1 - product.column_operand];
  const auto is_of_result = [&](const Affine& dim) {
    return std::ranges::any_of(dim.coefficients.begin(), dim.coefficients.begin() + node.rank(),
                               [](int64_t coefficient) { return coefficient != 0; });
  };
  return window.sums_taps && std::count_if(map.begin() + window.data_dim + 1, map.end(), is_of_result) > 1;
}

}  // namespace

std::vector<Window> best_windows(const Graph& graph, const Node& node, const Target& target) {
  const std::optional<ProductShape> product = product_shape(node);
  if (!product || node.dtype() != DType::F32 || suits_matrix_units(graph, node, target)) return {};
  const std::optional<int> first_dim = first_image_dim(node.get<Contraction>().maps[1 - product->column_operand]);
  if (!first_dim || holds_integers(graph, node.operands[product->column_operand])) return {};
  const Layout& layout = graph[node.operands[1 - product->column_operand]].layout;
  const auto depth = [&](const Window& window) { return std::ranges::find(layout, window.data_dim); };
  std::vector<Window> all;
  const int indices = static_cast<int>(index_extents(node).size());
  for (int position = 0; position < indices; ++position) {
    for (int tap = 0; tap < indices; ++tap) {
      const std::optional<Window> window = window_at(graph, node, *product, position, tap);
      if (window && window->data_dim >= *first_dim && !runs_along_time(node, *product, *window)) all.push_back(*window);
    }
  }
  std::vector<Window> best;
  double most = 0;
  const auto consider = [&](const std::vector<Window>& windows) {
    if (const double saved = gain(graph, node, *product, windows, target); saved > most)
      std::tie(best, most) = std::pair(windows, saved);
  };
  for (const Window& outer : all) {
    consider({outer});
    // A GPU would store what lies between the two passes of a transform.
    if (target.is_gpu()) continue;
    for (const Window& inner : all) {
      if (depth(outer) < depth(inner) && outer.sums_taps == inner.sums_taps) consider({outer, inner});
    }
  }
  return best;
}

}  // namespace tenun::f43
