#include "backend/kernel/weight_inputs.h"

#include <algorithm>

namespace tenun {
namespace {

constexpr size_t kMinWeights = 4;

/// By node, whether it is computed from inputs by moving them and element by element. A broadcast of anything else
/// may take part, as the scales of a rounded row do in its weights.
std::vector<bool> plain_values(const Graph& graph) {
  std::vector<bool> is_plain(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool keeps_plain = node.operands.empty() || node.op == Op::View || is_elementwise(node.op);
    const bool broadcasts = node.op == Op::View && node.elements() > graph[node.operands[0]].elements();
    is_plain[id] =
        broadcasts || (keeps_plain && std::ranges::all_of(node.operands, [&](NodeId each) { return is_plain[each]; }));
  }
  return is_plain;
}

}  // namespace

std::vector<NodeId> weight_inputs(const Graph& graph) {
  const std::vector<bool> is_plain = plain_values(graph);
  // A batch is the second factor of its layer's gradient, but also the first factor of the layer.
  std::vector<bool> is_in_first(graph.size());
  std::vector<bool> is_in_second(graph.size());
  std::vector<NodeId> weights;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op == Op::Contract && node.operands.size() == 2) {
      const NodeId first = node.operands[0];
      const NodeId second = node.operands[1];
      const bool is_matrix_or_filter = graph[second].rank() == 2 || node.get<Contraction>().reduced.size() > 1;
      if (is_plain[first]) is_in_first[first] = true;
      if (is_plain[second] && is_matrix_or_filter) is_in_second[second] = true;
    }
    for (const NodeId operand : node.operands) {
      if (!is_plain[operand]) continue;
      if (is_in_first[id]) is_in_first[operand] = true;
      if (is_in_second[id]) is_in_second[operand] = true;
    }
    if (node.op == Op::Input && is_in_second[id] && !is_in_first[id] && !node.get<Slot>().donated)
      weights.push_back(id);
  }
  if (weights.size() < kMinWeights) weights.clear();
  return weights;
}

}  // namespace tenun
