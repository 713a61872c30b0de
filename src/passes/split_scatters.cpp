#include "passes/split_scatters.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace tenun {

Graph split_scatters(const Graph& graph, const Target& target) {
  const int64_t longest = target.most_iterations / 2;
  return rewrite(graph, [&](Graph& result, Node node) {
    if (node.op != Op::Scatter) return result.add(std::move(node));
    const int axis = node.get<Indexing>().axis;
    const int64_t length = result[node.operands[1]].shape()[axis];
    if (length <= longest) return result.add(std::move(node));
    NodeId base = node.operands[0];
    for (int64_t first = 0; first < length; first += longest) {
      const auto part_of = [&](NodeId whole) {
        Node part = identity_view(result, whole);
        auto& [strides, offset] = std::get<Placement>(part.attributes);
        offset = first * strides[axis];
        part.type.shape[axis] = std::min(longest, length - first);
        return result.add(std::move(part));
      };
      base = result.add(
          {Op::Scatter, node.type, {base, part_of(node.operands[1]), part_of(node.operands[2])}, node.attributes});
    }
    return base;
  });
}

}  // namespace tenun
