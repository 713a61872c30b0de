#include "passes/graph/weights.h"

#include "passes/graph/rewrite.h"

namespace tenun {
namespace {

/// Finds the values that are rearranged or computed element by element from one input alone.
class Origins {
 public:
  /// That input, or null.
  const Node* input_behind(const Graph& graph, NodeId id) {
    while (std::ssize(origins_) <= id) origins_.push_back(origin_of(graph, static_cast<NodeId>(origins_.size())));
    return origins_[id] >= 0 ? &graph[origins_[id]] : nullptr;
  }

 private:
  static constexpr NodeId kNone = -1;
  static constexpr NodeId kMixed = -2;

  NodeId origin_of(const Graph& graph, NodeId id) const {
    const Node& node = graph[id];
    if (node.op == Op::Input) return id;
    if (node.op == Op::Constant || node.op == Op::Iota) return kNone;
    if (node.op != Op::View && node.op != Op::Pack && !is_elementwise(node.op)) return kMixed;
    NodeId origin = kNone;
    for (const NodeId operand : node.operands) {
      if (origins_[operand] != kNone)
        origin = origin == kNone || origin == origins_[operand] ? origins_[operand] : kMixed;
    }
    return origin;
  }

  std::vector<NodeId> origins_;
};

}  // namespace

Graph rewrite_weighted_matmuls(const Graph& graph, const WeightRewriter& rewriter) {
  Origins origins;
  return rewrite(graph, [&](Graph& result, Node node) {
    const std::optional<MatmulShape> matmul = matmul_shape(node);
    if (const Node* input = matmul ? origins.input_behind(result, node.operands[matmul->column_operand]) : nullptr) {
      rewriter(result, node, *matmul, input->elements());
    }
    return result.add(std::move(node));
  });
}

}  // namespace tenun
