#include "execute/prune_loop.h"

#include <set>

namespace tenun {
namespace {

int place_in(const std::set<int>& numbers, int number) {
  return static_cast<int>(std::distance(numbers.begin(), numbers.lower_bound(number)));
}

}  // namespace

PrunedLoop prune_loop(const Loop& loop, std::span<const int> results) {
  const Graph& whole = loop.body->graph;
  PrunedLoop pruned;
  std::set<int> outputs(results.begin(), results.end());
  std::set<int> operands;
  // A state that the body reads must be computed too, which may take further states.
  for (size_t known = 0; known < outputs.size();) {
    known = outputs.size();
    Graph part{whole.nodes, {}};
    for (const int output : outputs) part.outputs.push_back(whole.outputs[output]);
    pruned.body = remove_dead_nodes(part);
    for (const Node& node : pruned.body.nodes) {
      if (node.op == Op::Input) operands.insert(node.get<Slot>().slot);
    }
    outputs.insert(operands.begin(), operands.lower_bound(loop.carried));
  }
  operands.insert(outputs.begin(), outputs.lower_bound(loop.carried));

  for (Node& node : pruned.body.nodes) {
    if (node.op == Op::Input) node.attributes = Slot{place_in(operands, node.get<Slot>().slot)};
  }
  pruned.operands.assign(operands.begin(), operands.end());
  pruned.carried = place_in(operands, loop.carried);
  pruned.sliced = place_in(operands, loop.carried + loop.sliced) - pruned.carried;
  for (const int result : results) pruned.results.push_back(place_in(outputs, result));
  return pruned;
}

}  // namespace tenun
