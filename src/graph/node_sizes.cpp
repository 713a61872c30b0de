#include "graph/node_sizes.h"

#include <algorithm>
#include <map>

namespace tenun {

Graph replace_symbols(Graph graph, const std::function<Size(Size)>& replace) {
  std::map<std::shared_ptr<const LoopBody>, std::shared_ptr<const LoopBody>> bodies;
  for (Node& node : graph.nodes) {
    for_each_size(node, [&](Size& size, bool /*is_extent*/) {
      if (size.is_symbolic()) size = replace(size);
    });
    if (Loop* loop = std::get_if<Loop>(&node.attributes)) {
      std::shared_ptr<const LoopBody>& body = bodies[loop->body];
      if (!body) body = std::make_shared<const LoopBody>(replace_symbols(loop->body->graph, replace));
      loop->body = body;
    }
  }
  return graph;
}

bool has_symbols(const Node& node) {
  bool found = node.op == Op::Loop && std::ranges::any_of(node.get<Loop>().body->graph.nodes, has_symbols);
  for_each_size(node, [&](Size size, bool /*is_extent*/) { found = found || size.is_symbolic(); });
  return found;
}

}  // namespace tenun
