#include "schedule/nest/expansion.h"

#include <algorithm>
#include <bit>
#include <set>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/matmul_shape.h"
#include "schedule/nest/reduction.h"

namespace tenun {
namespace {

/// The kernel has the code of each matrix.
constexpr int64_t kMaxBatch = 36;
/// In shorter blocks, adding to the sums of the earlier ones takes too large a share.
constexpr int64_t kMinDepth = 64;
/// With more, storing the factor takes a small share of the time.
constexpr int64_t kMaxRows = 96;

/// Whether the loads of an elementwise value change along a dimension. Positions are no loads.
bool loads_along(const Graph& graph, NodeId value, int dim) {
  std::set<NodeId> seen;
  for (std::vector<NodeId> waiting = {value}; !waiting.empty();) {
    const Node& node = graph[waiting.back()];
    const bool is_new = seen.insert(waiting.back()).second;
    waiting.pop_back();
    if (!is_new || node.rank() == 0) continue;
    if (is_elementwise(node.op)) {
      waiting.insert(waiting.end(), node.operands.begin(), node.operands.end());
      continue;
    }
    if (node.op != Op::View) return true;
    const bool is_position = graph[node.operands[0]].op == Op::Iota;
    if (!is_position && !is_identical(node.get<Placement>().strides[dim], 0)) return true;
  }
  return false;
}

}  // namespace

int64_t expanded_depth(const Target& target, DType dtype, int64_t batch, int64_t rows, int64_t columns) {
  const int64_t width = register_tile(target, dtype, columns).columns();
  if (target.is_gpu() || batch < 2 || batch > kMaxBatch || rows > kMaxRows) return 0;
  // A task is one panel, and at most a quarter of the threads' time may go unused.
  const int64_t panels = ceil_div(columns, width);
  if (3 * round_up(panels, target.threads) > 4 * panels) return 0;
  // The block has a line for each step, and the sums one for each row. Each may take most of the second-level cache.
  const int64_t lines = CostModel(target).caches.level2_bytes * 5 / 8 / (batch * width * size_of(dtype));
  return lines < std::max(kMinDepth, rows) ? 0 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(lines)));
}

bool expands_factor(const Graph& graph, const Node& node, const Target& target) {
  const std::optional<MatmulShape> matmul = matmul_shape(node);
  if (!matmul || matmul->has_one_row() || is_symbolic(node.shape())) return false;
  const NodeId factor = node.operands[matmul->column_operand];
  if (!is_elementwise(graph[factor].op)) return false;
  const std::vector<Affine>& map = node.get<Contraction>().maps[matmul->column_operand];
  int64_t batch = 1;
  for (int index = 0; index < node.rank(); ++index) {
    const int dim = only_reader(map, index);
    if (index != matmul->column && dim >= 0 && !loads_along(graph, factor, dim)) batch *= node.shape()[index];
  }
  int64_t rows = 1;
  for (const int dim : matmul->rows) rows *= node.shape()[dim];
  return expanded_depth(target, node.dtype(), batch, rows, node.shape()[matmul->column]) > 0;
}

std::optional<Expansion> find_expansion(const Nest& nest, const Target& target) {
  const std::vector<int> columns = nest.axes_with(Role::Column);
  if (columns.empty() || nest.has_runtime_sizes) return std::nullopt;
  const Reduction& sum = nest.reductions[0];
  const std::vector<const Term*> loads = loads_of(nest, {sum.factors[1]});
  std::vector<int> axes = nest.axes_with(Role::Parallel);
  std::erase_if(axes, [&](int axis) {
    const auto changes = [&](const Term* load) { return load->index.depends_on(axis); };
    return !varies(nest, {sum.factors[1]}, {axis}) || std::ranges::any_of(loads, changes);
  });
  const int64_t depth = expanded_depth(target, accumulator_type(nest, sum), nest.points(axes),
                                       nest.points(nest.axes_with(Role::Row)), nest.points(columns));
  return depth > 0 ? std::optional(Expansion{axes, depth}) : std::nullopt;
}

}  // namespace tenun
