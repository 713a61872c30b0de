#include "schedule/nest/matmul_shape.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace tenun {

bool depends_on(const std::vector<Affine>& map, int index) {
  return std::ranges::any_of(map, [&](const Affine& affine) { return affine.coefficients[index] != 0; });
}

bool is_window(const Affine& affine) {
  return std::ranges::count_if(affine.coefficients, [](Size each) { return each != 0; }) > 1;
}

int only_reader(const std::vector<Affine>& map, int index) {
  const auto reads = [&](const Affine& affine) { return affine.coefficients[index] != 0; };
  return std::ranges::count_if(map, reads) == 1 ? static_cast<int>(std::ranges::find_if(map, reads) - map.begin()) : -1;
}

std::optional<MatmulShape> matmul_shape(const Node& node) {
  if (node.op != Op::Contract || node.operands.size() != 2) return std::nullopt;
  const auto& [aggregate, reduced, maps, allows_tf32] = node.get<Contraction>();
  std::array<std::vector<int>, 2> own;
  bool has_groups = false;
  for (int dim = 0; dim < node.rank(); ++dim) {
    const bool first = depends_on(maps[0], dim);
    if (node.shape()[dim] > 1 && first != depends_on(maps[1], dim)) own[first ? 0 : 1].push_back(dim);
    has_groups |= node.shape()[dim] > 1 && first && depends_on(maps[1], dim);
  }
  const int64_t depth = element_count(reduced).estimate();
  if (element_count(reduced) <= 1) return std::nullopt;
  // A small table that mixes a few elements is cheaper to apply in passing than to make blocks for.
  constexpr int64_t kSmall = 8;
  const auto is_small = [&](const std::vector<int>& dims) {
    return dims.empty() || (dims.size() == 1 && node.shape()[dims[0]].estimate() <= kSmall);
  };
  if (depth <= kSmall && std::ranges::any_of(own, is_small)) return std::nullopt;
  if (own[0].empty() || own[1].empty()) {
    const int matrix = own[0].empty() ? 1 : 0;
    if (has_groups || own[matrix].size() != 1 || std::ranges::any_of(maps[matrix], is_window)) return std::nullopt;
    return MatmulShape{matrix, own[matrix][0], {}};
  }
  // Columns should fill vectors, and be all that is their operand's own, as output channels are for a filter.
  const auto merit = [&](int side, int dim) {
    const bool alone = own[side].size() == 1;
    const bool is_innermost = !node.layout.empty() && node.layout.back() == dim;
    const int64_t width = std::min<int64_t>(node.shape()[dim].estimate(), 16) * (alone ? 2 : 1);
    // However few a group's channels are, they continue those of the group before.
    const bool continues = has_groups && alone && own[1 - side].size() > 1;
    // Of a sequence and its filter, only the filter can be packed ahead of time.
    const bool is_read_once = std::ranges::none_of(maps[side], is_window);
    return std::tuple(continues ? std::max<int64_t>(width, 16) : width, alone, is_read_once, is_innermost, dim);
  };
  MatmulShape best{0, own[0][0], own[1]};
  for (const int side : {0, 1}) {
    for (const int dim : own[side]) {
      if (merit(side, dim) > merit(best.column_operand, best.column)) best = {side, dim, own[1 - side]};
    }
  }
  return best;
}

bool is_blocked_matmul(const Graph& graph, const Node& node) {
  const std::optional<MatmulShape> matmul = matmul_shape(node);
  if (!matmul || !matmul->has_one_row()) return matmul.has_value();
  NodeId weights = node.operands[matmul->column_operand];
  while (graph[weights].op == Op::View) weights = graph[weights].operands[0];
  return graph[weights].op == Op::Pack;
}

std::optional<MatmulInstruction> instruction_for(const Target& target, DType left, DType right, DType accumulator) {
  const std::optional<MatmulInstruction> own = target.matmul_instruction(left, right, accumulator);
  const bool are_narrow = is_narrow_factor(left, accumulator) && is_narrow_factor(right, accumulator);
  return own || !are_narrow ? own : target.matmul_instruction(DType::I16, DType::I16, accumulator);
}

int64_t dot_length(const Target& target, DType left, DType right, DType accumulator, int64_t depth) {
  // A shorter sum does not pay for interleaving its factors.
  constexpr int64_t kMinDepth = 16;
  const std::optional<MatmulInstruction> dot = instruction_for(target, left, right, accumulator);
  return dot && !target.is_gpu() && depth >= kMinDepth ? dot->k : 1;
}

int64_t dot_length(const Target& target, const Graph& graph, const Node& node, const MatmulShape& matmul) {
  const DType left = graph[node.operands[1 - matmul.column_operand]].dtype();
  const DType right = graph[node.operands[matmul.column_operand]].dtype();
  return dot_length(target, left, right, node.dtype(), element_count(node.get<Contraction>().reduced).estimate());
}

RegisterTile register_tile(const Target& target, DType dtype, int64_t columns) {
  constexpr int64_t kMaxRows = 12;
  RegisterTile best;
  double least = 0;
  for (int vectors = 1; vectors <= target.vector_registers / 8; ++vectors) {
    // Beside the accumulators, a row of vectors and one broadcast element need registers.
    const int64_t rows = std::min((target.vector_registers - vectors - 1) / vectors, kMaxRows);
    const RegisterTile tile{static_cast<int>(rows), vectors, target.lanes(dtype)};
    const double loads_per_fma = 1.0 / vectors + 1.0 / static_cast<double>(rows);
    const double cost =
        static_cast<double>(round_up(columns, tile.columns())) * (1 + loads_per_fma * loads_per_fma / 3);
    if (vectors == 1 || cost < least) std::tie(best, least) = std::pair(tile, cost);
  }
  return best;
}

}  // namespace tenun
