#include "passes/memory/name_operations.h"

#include <set>

#include "platform/text.h"

namespace tenun {

std::string name_operations(const Graph& graph, const Lowered& kernel) {
  std::set<NodeId> loaded;
  std::vector<NodeId> waiting;
  for (size_t array = 0; array < kernel.arrays.size(); ++array) {
    const NodeId id = kernel.arrays[array];
    if (kernel.nest.arrays[array].space == kernel::Space::Input) {
      loaded.insert(id);
    } else if (graph[id].operation != nullptr) {
      waiting.push_back(id);
    }
  }
  std::set<NodeId> computed;
  while (!waiting.empty()) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    if (loaded.contains(id) || !computed.insert(id).second) continue;
    // The base of an update is written in place, and so is not among the loads.
    const auto first = graph[id].operands.begin() + (writes_into_base(graph[id]) ? 1 : 0);
    waiting.insert(waiting.end(), first, graph[id].operands.end());
  }
  std::set<const char*> named;
  std::string names;
  for (const NodeId id : computed) {
    const Node& node = graph[id];
    const bool does_work = !node.operands.empty() && node.op != Op::View;
    if (does_work && node.operation != nullptr && named.insert(node.operation).second)
      names += text("{}{}", names.empty() ? "" : ", ", node.operation);
  }
  return names;
}

}  // namespace tenun
