#include "passes/graph/split_reductions.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "passes/graph/node_kinds.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/lower.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

/// These bound the rounding error of a sum.
constexpr int64_t kLongestRun = 2048;
/// A CPU's schedule for a matmul sums in blocks, and a GPU's does not.
constexpr int64_t kLongestMatmul = int64_t{1} << 19;
constexpr int64_t kLongestGpuMatmul = 8192;

/// A GPU with r results to work on, and room for t threads, is busy for about r / (r + t) of the time. More parts
/// raise that, at the price of a launch and of moving their results.
int64_t gpu_matmul_run(const Node& node, int64_t length, const Target& target) {
  const CostModel costs(target);
  const auto threads = static_cast<double>(target.threads);
  const double idle = static_cast<double>(length) * threads;
  const auto traffic =
      static_cast<double>(2 * costs.rates.element_fmas) * static_cast<double>(node.elements().estimate());
  const double parts = std::sqrt(idle / traffic);
  if (parts < 1.5 || idle / parts + traffic * parts + static_cast<double>(costs.launches.fmas) > idle)
    return kLongestGpuMatmul;
  // The run will be the next divisor below this.
  const auto run = static_cast<int64_t>(std::numbers::sqrt2 * static_cast<double>(length) / parts);
  return std::clamp(run, costs.gpu.min_matmul_run, kLongestGpuMatmul);
}

/// A team of threads shares a run, but has no more than 32 members where it reads across the reduced indices.
int64_t gpu_reduction_run(const Node& node, int64_t length, const Target& target) {
  if (length <= kLongestRun) return length;
  const CostModel::Gpu gpu = CostModel(target).gpu;
  const int64_t parts = ceil_div(gpu.busy_threads, std::max<int64_t>(node.elements().estimate(), 1));
  return std::clamp(length / parts, gpu.min_reduction_run, kLongestRun);
}

/// Whether a matmul is really at least `least` of them.
bool has_batch(const Node& node, const MatmulShape& matmul, int64_t least) {
  int64_t elements = node.shape()[matmul.column].estimate();
  for (const int dim : matmul.rows) elements *= node.shape()[dim].estimate();
  return node.elements().estimate() >= least * elements;
}

/// A sum down the outermost dimension of a large operand goes slab by slab. A slab fits the cache, is read in one
/// sweep, and most often by the thread that wrote it.
int64_t slab_run(const Graph& graph, const Node& node, int64_t length, const Target& target) {
  constexpr int64_t kMinShrinkage = 16;
  const Node& operand = graph[node.operands[0]];
  const int64_t slabs = operand.type.bytes().estimate() / CostModel(target).caches.slab_bytes;
  if (slabs < 4 || node.get<Contraction>().maps[0][0].coefficients[node.rank()] == 0) return length;
  return ceil_div(length, std::clamp<int64_t>(
                              operand.elements().estimate() / kMinShrinkage / node.elements().estimate(), 1, slabs));
}

int64_t longest_run(const Graph& graph, const Node& node, const Target& target) {
  const std::optional<MatmulShape> matmul = is_blocked_matmul(graph, node) ? matmul_shape(node) : std::nullopt;
  const int64_t length = element_count(node.get<Contraction>().reduced).estimate();
  const int64_t permitted = target.max_iterations / 4;
  if (target.is_gpu()) return std::min((matmul ? gpu_matmul_run : gpu_reduction_run)(node, length, target), permitted);
  if (!matmul) return std::min({kLongestRun, slab_run(graph, node, length, target), permitted});
  // Threads that shared a small result would each copy the same long operands.
  const bool small_result = node.type.bytes().estimate() <= CostModel(target).caches.private_bytes / 4;
  const int64_t share = small_result && !matmul->has_one_row() && !has_batch(node, *matmul, target.threads)
                            ? std::max(ceil_div(length, target.threads), kLongestRun)
                            : length;
  return std::min(share, kLongestMatmul);
}

/// The longest run whose rounding is acceptable, and that the device lets a thread take.
int64_t permitted_run(const Graph& graph, const Node& node, const Target& target) {
  const int64_t of_matmul = target.is_gpu() ? kLongestGpuMatmul : kLongestMatmul;
  return std::min(is_blocked_matmul(graph, node) ? of_matmul : kLongestRun, target.max_iterations / 4);
}

/// A part has one value of each of the first `outer` reduced indices, and `run` values of `index`.
struct Cut {
  size_t outer;
  size_t index;
  Size run;
};

/// Parts of at most `room` neighbouring points.
Cut cut_outermost(const Shape& reduced, int64_t room) {
  size_t index = reduced.size() - 1;
  for (; index > 0 && reduced[index].estimate() <= room; --index) {
    // A run may be this many times as long as it was meant to be.
    constexpr int64_t kMaxExcess = 4;
    const int64_t extent = std::max(reduced[index].estimate(), reduced[index].present() / kMaxExcess + 1);
    guard(reduced[index] <= kMaxExcess * extent);
    room = std::max<int64_t>(room / extent, 1);
  }
  return {index, index, room};
}

/// The longest index, such as a convolution's channels, has the most divisors to choose from.
Cut cut_longest(const Shape& reduced, int64_t room) {
  constexpr int64_t kShortestLine = 16;
  if (is_symbolic(reduced)) return cut_outermost(reduced, room);
  const auto longest = std::ranges::max_element(reduced);
  const int64_t run = room / (element_count(reduced) / *longest);
  if (run < (longest + 1 == reduced.end() ? kShortestLine : 1)) return cut_outermost(reduced, room);
  return {0, static_cast<size_t>(longest - reduced.begin()), run};
}

class Splitter {
 public:
  /// With a mask, each part is a masked pack.
  Splitter(Graph& graph, const Target& target, std::optional<NodeId> mask = std::nullopt)
      : graph_(graph), target_(target), mask_(mask) {}

  NodeId add(Node node) {
    if (!reduces(node) || node.elements() == 0) return graph_.add(std::move(node));
    const Shape& reduced = node.get<Contraction>().reduced;
    const Size length = element_count(reduced);
    int64_t room = longest_run(graph_, node, target_);
    if (length.is_symbolic() && length.estimate() <= room) room = std::max(room, permitted_run(graph_, node, target_));
    if (length <= room) return add_part(node);
    Cut cut =
        target_.is_gpu() && is_blocked_matmul(graph_, node) ? cut_longest(reduced, room) : cut_outermost(reduced, room);
    const Size extent = reduced[cut.index];
    if (extent.is_symbolic()) {
      // The last run reaches out of bounds, so that one graph serves whatever is left over.
      if (ends_with_operands(node, cut.index)) return in_runs(node, cut, 0, ceil_div(extent, cut.run));
    } else {
      int64_t run = cut.run;
      while (extent % run != 0 && 4 * run > cut.run) --run;
      if (extent % run == 0) cut.run = run;
    }
    cut.run = std::min(cut.run, extent);
    const Size left = extent % cut.run;
    const NodeId most = in_runs(node, cut, 0, extent / cut.run);
    if (left == 0) return most;
    const NodeId rest = in_runs(node, {cut.outer, cut.index, left}, extent - left, 1);
    return add_part({combiner(node.get<Contraction>().aggregate), node.type, {most, rest}, {}, node.layout});
  }

 private:
  /// Whether all operands give the identity past the end of a reduced index.
  bool ends_with_operands(const Node& node, size_t index) const {
    const auto walks = [&](int operand) {
      return walked_dim(graph_, node, operand, node.rank() + static_cast<int>(index)) >= 0;
    };
    return std::ranges::all_of(row_major(node.operands.size()), walks);
  }

  /// The node has the dimensions of the whole result, after any number of others.
  NodeId add_part(const Node& node) {
    const NodeId part = graph_.add(node);
    if (!mask_) return part;
    Strides strides = row_major_strides(graph_[*mask_].shape());
    strides.insert(strides.begin(), node.rank() - strides.size(), 0);
    const NodeId mask = graph_.add({Op::View, {DType::Bool, node.shape()}, {*mask_}, Placement{strides}, node.layout});
    return graph_.add({Op::Pack, node.type, {part, mask}, {}, node.layout});
  }

  /// The contraction over `runs` runs from `first` on. The outer indices, then the runs, lead the dimensions of the
  /// partial results.
  NodeId in_runs(const Node& node, Cut cut, Size first, Size runs) {
    const auto& [aggregate, reduced, maps, allows_tf32] = node.get<Contraction>();
    const size_t rank = node.rank();
    const size_t leading = cut.outer + 1;
    const size_t count = rank + reduced.size() + 1;
    std::vector<Affine> old_indices;
    for (size_t dim = 0; dim < rank; ++dim) old_indices.push_back(single_index(leading + dim, count));
    for (size_t index = 0; index < reduced.size(); ++index) {
      old_indices.push_back(single_index(index < cut.outer ? index : rank + index + 1, count));
    }
    old_indices[rank + cut.index].coefficients[cut.outer] = cut.run;
    old_indices[rank + cut.index].offset = first;

    const auto at_cut = reduced.begin() + static_cast<int64_t>(cut.outer);
    Contraction inner{aggregate, Shape(at_cut, reduced.end()), {}, allows_tf32};
    inner.reduced[cut.index - cut.outer] = cut.run;
    for (const auto& map : maps) inner.maps.push_back(compose(map, old_indices, count));
    Contraction outer{aggregate, Shape(reduced.begin(), at_cut), {{}}};
    outer.reduced.push_back(runs);
    Shape shape = outer.reduced;
    shape.insert(shape.end(), node.shape().begin(), node.shape().end());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      outer.maps[0].push_back(single_index(dim < leading ? rank + dim : dim - leading, shape.size()));
    }
    Layout layout = node.layout.empty() ? Layout() : row_major(leading);
    for (const int dim : node.layout) layout.push_back(dim + static_cast<int>(leading));
    const NodeId partial =
        add_part({Op::Contract, {node.dtype(), std::move(shape)}, node.operands, std::move(inner), std::move(layout)});
    return add({Op::Contract, node.type, {partial}, std::move(outer), node.layout});
  }

  Graph& graph_;
  const Target& target_;
  std::optional<NodeId> mask_;
};

}  // namespace

Graph split_reductions(const Graph& graph, const Target& target) {
  return simplify(rewrite(graph, [&](Graph& result, Node node) {
    return matmul_shape(node) ? result.add(std::move(node)) : Splitter(result, target).add(std::move(node));
  }));
}

Graph split_matmuls(const Graph& graph, const Target& target) {
  std::map<NodeId, Node> wholes;  // Of the matmuls that have been split.
  return rewrite(graph, [&](Graph& result, Node node) {
    if (is_masked_pack(node) && wholes.contains(node.operands[0])) {
      const NodeId parts = Splitter(result, target, node.operands[1]).add(wholes.at(node.operands[0]));
      // The pack keeps its own mask, by which readers know it.
      node.operands[0] = result[parts].operands[0];
    }
    if (!matmul_shape(node)) return result.add(std::move(node));
    const NodeId id = Splitter(result, target).add(node);
    if (!matmul_shape(result[id])) wholes.emplace(id, std::move(node));
    return id;
  });
}

NodeId add_split_reduction(Graph& graph, Node node, const Target& target) {
  return Splitter(graph, target).add(std::move(node));
}

}  // namespace tenun
