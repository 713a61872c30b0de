#include "graph/graph.h"

#include <map>

#include "platform/text.h"

namespace tenun {
namespace {

struct AttributePrinter {
  std::string operator()(std::monostate /*none*/) const { return ""; }
  std::string operator()(const Slot& slot) const {
    return text(" slot {}{}", slot.slot, slot.donated ? " donated" : "");
  }
  std::string operator()(const Scalar& value) const { return text(" {}", value); }
  std::string operator()(const Placement& placement) const {
    return text(" strides {} offset {}", placement.strides, placement.offset);
  }
  std::string operator()(const Padding& padding) const {
    return text(" before {} fill {}", padding.before, padding.fill);
  }
  std::string operator()(const Indexing& indexing) const {
    return text(" axis {} {}{}", indexing.axis, indexing.aggregate, indexing.is_unique ? " unique" : "");
  }
  std::string operator()(const Sorting& sorting) const {
    return text(" descending {} {}", sorting.descending ? 1 : 0, sorting.method);
  }
  std::string operator()(const Composite& composite) const {
    return text(" {} result {} options {}", composite.function, composite.result, composite.options);
  }
  std::string operator()(const Loop& loop) const {
    return text(" trips {} carried {} sliced {}{} result {}", loop.trips, loop.carried, loop.sliced,
                loop.reverse ? " reverse" : "", loop.result);
  }
  std::string operator()(const Contraction& contraction) const {
    std::string line = text(" {} over {}", contraction.aggregate, contraction.reduced);
    for (const auto& map : contraction.maps) {
      std::string positions;
      for (const Affine& affine : map) positions += (positions.empty() ? "" : ",") + print(affine);
      line += text(" ({})", positions);
    }
    return contraction.allows_tf32 ? line + " tf32" : line;
  }

  /// "2*i0+i3-1"
  static std::string print(const Affine& affine) {
    std::string sum;
    for (size_t index = 0; index < affine.coefficients.size(); ++index) {
      const Size coefficient = affine.coefficients[index];
      if (is_identical(coefficient, 0)) continue;
      sum += is_identical(coefficient, 1) ? text("+i{}", index) : text("{}*i{}", signed_text(coefficient), index);
    }
    if (!is_identical(affine.offset, 0) || sum.empty()) sum += signed_text(affine.offset);
    return sum.starts_with('+') ? sum.substr(1) : sum;
  }
};

std::string indented(std::string_view lines) {
  std::string result;
  for (const char letter : lines) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += letter;
  }
  return result;
}

}  // namespace

LoopBody::LoopBody(Graph computation) : graph(std::move(computation)) {
  std::vector<int64_t> words = {graph.size()};
  for (const Node& node : graph.nodes) {
    append_words(node, words);
    words.insert(words.end(), node.operands.begin(), node.operands.end());
  }
  words.insert(words.end(), graph.outputs.begin(), graph.outputs.end());
  digest = tenun::digest(std::as_bytes(std::span(words)));
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const NodeId output : graph.outputs) live[output] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  return live;
}

Graph with_nodes(const Graph& graph, const std::vector<NodeId>& order) {
  std::vector<NodeId> renamed(graph.size());
  Graph result;
  for (const NodeId id : order) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = renamed[operand];
    renamed[id] = result.add(std::move(node));
  }
  for (const NodeId output : graph.outputs) result.outputs.push_back(renamed[output]);
  return result;
}

Graph remove_dead_nodes(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> order = row_major(graph.size());
  std::erase_if(order, [&](NodeId id) { return !live[id]; });
  return with_nodes(graph, order);
}

std::string to_text(const Graph& graph) {
  std::string lines;
  std::map<Digest, NodeId> bodies;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    lines += text("%{} = {} {}", id, node.op, node.type);
    for (const NodeId operand : node.operands) lines += text(" %{}", operand);
    lines += std::visit(AttributePrinter{}, node.attributes);
    if (node.layout != row_major(node.layout.size())) lines += text(" layout {}", node.layout);
    if (const auto* loop = std::get_if<Loop>(&node.attributes)) {
      const auto [first, is_new] = bodies.try_emplace(loop->body->digest, id);
      lines += is_new ? " body {\n" + indented(to_text(loop->body->graph)) + "}" : text(" body of %{}", first->second);
    }
    lines += '\n';
  }
  lines += "return";
  for (const NodeId output : graph.outputs) lines += text(" %{}", output);
  return lines + '\n';
}

}  // namespace tenun
