#include "passes/split_reductions.h"

#include <algorithm>

#include "passes/rewrite.h"
#include "passes/simplify.h"
#include "schedule/product_shape.h"

namespace tenun {
namespace {

constexpr int64_t kLongestRun = 2048;
/// A CPU's schedule for a product sums in blocks, and a GPU's does not.
constexpr int64_t kLongestProduct = int64_t{1} << 19;
constexpr int64_t kLongestGpuProduct = 8192;
constexpr int64_t kShortestGpuProduct = 256;
/// About the results of a product that a GPU can work on for each thread that it holds.
constexpr int64_t kResultsPerThread = 8;

int64_t longest_run(const Node& node, const Target& target) {
  const std::optional<ProductShape> product = product_shape(node);
  const int64_t length = element_count(node.get<Contraction>().reduced);
  const int64_t permitted = target.most_iterations / 4;
  if (!product) return std::min(kLongestRun, permitted);
  if (target.is_gpu()) {
    const int64_t parts = std::max<int64_t>(target.threads * kResultsPerThread / node.elements(), 1);
    return std::min(std::clamp(ceil_div(length, parts), kShortestGpuProduct, kLongestGpuProduct), permitted);
  }
  // Threads that shared a small result would each copy the same long operands.
  const bool small_result = node.elements() * size_of(node.dtype()) <= target.threads * target.level2_bytes / 4;
  const int64_t share = small_result ? std::max(ceil_div(length, target.threads), kLongestRun) : length;
  return std::min(share, kLongestProduct);
}

class Splitter {
 public:
  Splitter(Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  NodeId add(Node node) {
    if (node.op != Op::Contract) return graph_.add(std::move(node));
    const Shape& reduced = node.get<Contraction>().reduced;
    int64_t room = longest_run(node, target_);
    if (element_count(reduced) <= room) return graph_.add(std::move(node));
    size_t cut = reduced.size() - 1;
    for (; reduced[cut] <= room; --cut) room /= reduced[cut];
    const int64_t extent = reduced[cut];
    int64_t run = room;
    while (extent % run != 0 && 4 * run > room) --run;
    if (extent % run != 0) run = room;
    const NodeId most = in_runs(node, cut, 0, extent / run, run);
    if (extent % run == 0) return most;
    const NodeId rest = in_runs(node, cut, extent - extent % run, 1, extent % run);
    return graph_.add({combiner(node.get<Contraction>().aggregate), node.type, {most, rest}});
  }

 private:
  /// The contraction over `runs` runs of `run` values of reduced index `cut`, from `first` on. The runs, and the
  /// reduced indices outside them, lead the dimensions of the partial results.
  NodeId in_runs(const Node& node, size_t cut, int64_t first, int64_t runs, int64_t run) {
    const auto& [aggregate, reduced, maps] = node.get<Contraction>();
    const size_t rank = node.rank();
    const size_t leading = cut + 1;
    const size_t count = rank + reduced.size() + 1;
    std::vector<Affine> old_indices;
    for (size_t dim = 0; dim < rank; ++dim) old_indices.push_back(single_index(leading + dim, count));
    for (size_t index = 0; index < reduced.size(); ++index) {
      old_indices.push_back(single_index(index < cut ? index : rank + index + 1, count));
    }
    old_indices[rank + cut].coefficients[cut] = run;
    old_indices[rank + cut].offset = first;

    const auto at_cut = reduced.begin() + static_cast<int64_t>(cut);
    Contraction inner{aggregate, Shape(at_cut, reduced.end()), {}};
    inner.reduced[0] = run;
    for (const auto& map : maps) inner.maps.push_back(compose(map, old_indices, count));
    Contraction outer{aggregate, Shape(reduced.begin(), at_cut), {{}}};
    outer.reduced.push_back(runs);
    Shape shape = outer.reduced;
    shape.insert(shape.end(), node.shape().begin(), node.shape().end());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      outer.maps[0].push_back(single_index(dim < leading ? rank + dim : dim - leading, shape.size()));
    }
    const NodeId partial =
        graph_.add({Op::Contract, {node.dtype(), std::move(shape)}, node.operands, std::move(inner)});
    return add({Op::Contract, node.type, {partial}, std::move(outer)});
  }

  Graph& graph_;
  const Target& target_;
};

}  // namespace

Graph split_reductions(const Graph& graph, const Target& target) {
  return simplify(
      rewrite(graph, [&](Graph& result, Node node) { return Splitter(result, target).add(std::move(node)); }));
}

}  // namespace tenun
