#include "passes/graph/winograd/windows.h"

#include <algorithm>
#include <optional>

#include "passes/graph/rewrite.h"
#include "passes/graph/winograd/gradient_guard.h"
#include "passes/graph/winograd/tables.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/expansion.h"

namespace tenun::f43 {
namespace {

int64_t index_count(const Affine& affine) {
  return std::ssize(affine.coefficients) - std::ranges::count(affine.coefficients, Size(0));
}

std::optional<Window> window_at(const Graph& graph, const Node& node, const MatmulShape& product, int position,
                                int tap) {
  const Shape extents = index_extents(node);
  const std::vector<Affine>& data = node.get<Contraction>().maps[1 - product.column_operand];
  const std::vector<Affine>& other = node.get<Contraction>().maps[product.column_operand];
  const bool sums_taps = tap >= node.rank();
  const int summed = sums_taps ? tap : position;
  const int data_dim = only_reader(data, position);
  const int other_dim = walked_dim(graph, node, product.column_operand, summed);
  if (extents[tap] != kTaps || sums_taps == (position >= node.rank()) || data_dim < 0 || other_dim < 0 ||
      only_reader(data, tap) != data_dim || depends_on(other, sums_taps ? position : tap)) {
    return std::nullopt;
  }
  const int64_t direction = data[data_dim].coefficients[tap];
  const bool slides = index_count(data[data_dim]) == 2 && data[data_dim].coefficients[position] == 1 &&
                      (direction == 1 || (direction == -1 && sums_taps));
  return slides ? std::optional(Window{position, tap, direction, data_dim, other_dim, sums_taps}) : std::nullopt;
}

/// Whether the matmul at the points has so few rows that it would transform the filter itself.
bool is_expanded(const Node& node, const MatmulShape& product, const std::vector<Window>& windows,
                 const Target& target) {
  if (!windows[0].sums_taps || is_symbolic(node.shape())) return false;
  Shape shape = node.shape();
  int64_t points = 1;
  for (const Window& window : windows) {
    shape[window.position] = ceil_div(shape[window.position], kTile);
    points *= kPoints;
  }
  int64_t rows = 1;
  for (const int dim : product.rows) rows *= shape[dim];
  return expanded_depth(target, node.dtype(), points, rows, shape[product.column]) > 0;
}

/// The multiply-adds saved, less those of the guard and the worth of the further traffic.
double gain(const Graph& graph, const Node& node, const MatmulShape& product, const std::vector<Window>& windows,
            const Target& target) {
  const auto real = [](Size number) { return static_cast<double>(number.estimate()); };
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
  // A filter that stays the same is transformed once, and after that only read. It then comes from memory, while slices
  // keep the rest in cache.
  const bool is_preparing = is_lasting(graph, node.operands[product.column_operand]);
  // Any other is transformed in every run, and stays in the cache if the matmul expands it.
  const double each_run = is_expanded(node, product, windows, target) ? filter_growth / 4 : 2 * filter_growth - 1;
  const double filter_traffic = is_preparing ? 1.5 * (filter_growth - 1) : each_run;
  const double traffic = 2 * growth * (data + (sums_taps ? result : other)) +
                         (sums_taps ? filter_traffic * other : 2 * filter_growth * result);
  const double guard_traffic = data + (sums_taps && is_preparing ? 0 : other);
  const double guard_share = sums_taps ? 0 : sampled_share(node);
  return real(element_count(extents)) * (1 - growth / taps - guard_share) -
         real(CostModel(target).rates.element_fmas) * (traffic + guard_traffic);
}

/// The guards take norms along whole dimensions, so a filter's terms must be just that. They number pixels in 32 bits.
bool can_be_guarded(const Graph& graph, const Convolution& convolution) {
  const Node& node = convolution.node;
  if (!convolution.windows[0].sums_taps) return element_count(node.get<Contraction>().reduced) <= UINT32_MAX;
  if (node.elements() / node.shape()[convolution.product.column] > UINT32_MAX) return false;
  const auto walks_filter = [&](int index) { return walked_dim(graph, node, convolution.other_operand(), index) >= 0; };
  const Layout indices = row_major(index_extents(node).size());
  return convolution.channel >= 0 && std::all_of(indices.begin() + node.rank(), indices.end(), walks_filter);
}

/// The first of the last two dimensions that are read through windows, as an image's are. Along a sequence or a video's
/// time, a tile would let later inputs disturb earlier results.
std::optional<int> first_image_dim(const std::vector<Affine>& map) {
  int found = 0;
  for (int dim = static_cast<int>(map.size()); dim-- > 0;) {
    if (index_count(map[dim]) > 1 && ++found == 2) return dim;
  }
  return std::nullopt;
}

/// A video's time has two dimensions of the result after it, though one of them may have a single tap and no window.
bool runs_along_time(const Node& node, const MatmulShape& product, const Window& window) {
  const std::vector<Affine>& map = node.get<Contraction>().maps[1 - product.column_operand];
  const auto is_of_result = [&](const Affine& dim) {
    return std::ranges::any_of(dim.coefficients.begin(), dim.coefficients.begin() + node.rank(),
                               [](Size coefficient) { return coefficient != 0; });
  };
  return window.sums_taps && std::count_if(map.begin() + window.data_dim + 1, map.end(), is_of_result) > 1;
}

}  // namespace

bool is_lasting(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::Cast || graph[id].op == Op::View) id = graph[id].operands[0];
  return graph[id].op == Op::Input && !graph[id].get<Slot>().donated;
}

std::optional<Convolution> worth_transforming(const Graph& graph, const Node& node, const Target& target) {
  const std::optional<MatmulShape> product = matmul_shape(node);
  // A dot instruction is about as fast, and needs no guard.
  if (!product || product->has_one_row() || node.dtype() != DType::F32 || dot_length(target, graph, node, *product) > 1)
    return std::nullopt;
  const std::optional<int> first_dim = first_image_dim(node.get<Contraction>().maps[1 - product->column_operand]);
  if (!first_dim) return std::nullopt;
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
  std::optional<Convolution> best;
  double most = 0;
  const auto consider = [&](const std::vector<Window>& windows) {
    const double saved = gain(graph, node, *product, windows, target);
    if (saved <= most) return;
    Convolution candidate{node, *product, windows, longest_shared_index(graph, node)};
    if (!can_be_guarded(graph, candidate)) return;
    best = std::move(candidate);
    most = saved;
  };
  for (const Window& outer : all) {
    consider({outer});
    for (const Window& inner : all) {
      if (depth(outer) < depth(inner) && outer.sums_taps == inner.sums_taps) consider({outer, inner});
    }
  }
  return best;
}

}  // namespace tenun::f43
