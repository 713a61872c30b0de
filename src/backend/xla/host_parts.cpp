#include "backend/xla/host_parts.h"

#include <algorithm>

#include "backend/open.h"
#include "execute/stats.h"
#include "platform/system.h"
#include "platform/text.h"

namespace tenun {
namespace {

/// Even parts run on the CPU, and odd ones on the device.
bool is_on_host(int part) { return part % 2 == 0; }

/// For each node, the first part of its side that can have its operands.
std::vector<int> assign_parts(const Graph& graph, const Target& target) {
  std::vector<int> parts;
  for (const Node& node : graph.nodes) {
    bool lacks = !target.holds(node.dtype());
    int part = 0;
    for (const NodeId operand : node.operands) {
      lacks = lacks || !target.holds(graph[operand].dtype());
      if (!graph[operand].operands.empty()) part = std::max(part, parts[operand]);
    }
    parts.push_back(is_on_host(part) == lacks ? part : part + 1);
  }
  return parts;
}

Stored carry(Memory& from, Memory& to, const ValueType& type, const Stored& stored) {
  std::vector<std::byte> bytes(type.bytes());
  from.download(bytes, stored.view());
  Stored copy = fresh(to.allocate(bytes.size()), stored.layout);
  to.upload(copy.view(), bytes);
  return copy;
}

/// Values pass from part to part through the device's buffers. No input is overwritten, since a later part may fail.
class Alternation final : public Executable {
 public:
  Alternation(const Graph& graph, const Target& target, Memory& memory, Backend& host, HostParts::Compile on_device)
      : graph_(graph), memory_(memory), host_(host), on_device_(std::move(on_device)) {
    const std::vector<int> assigned = assign_parts(graph, target);
    std::vector<bool> leaves(graph.size());
    for (const NodeId output : graph.outputs) leaves[output] = true;
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands) {
        if (assigned[operand] != assigned[id] && !graph[operand].operands.empty()) leaves[operand] = true;
      }
    }
    parts_.resize(std::ranges::max(assigned) + 1);
    for (NodeId id = 0; id < graph.size(); ++id) {
      Part& part = parts_[assigned[id]];
      if (graph[id].operands.empty() && !leaves[id]) continue;
      const NodeId copy = graph[id].operands.empty() ? bring(part, id) : add(part, id);
      if (leaves[id]) part.graph.outputs.push_back(copy);
      if (leaves[id]) part.results.push_back(id);
    }
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    std::vector<Stored> values(graph_.size());
    for (int number = 0; number < std::ssize(parts_); ++number) {
      Part& part = parts_[number];
      if (part.results.empty()) continue;
      const bool on_host = is_on_host(number);
      std::vector<Stored> arguments;
      for (const NodeId id : part.arguments) {
        const Stored& stored = graph_[id].op == Op::Input ? inputs[graph_[id].get<Slot>().slot] : values[id];
        arguments.push_back(on_host ? carry(memory_, host_.memory(), graph_[id].type, stored) : stored);
        part.graph.nodes[part.copies[id]].layout = stored.layout;
      }
      // The layouts of earlier parts' results are known only now.
      if (!part.executable) part.executable = on_host ? host_.compile(part.graph) : on_device_(part.graph);
      const std::vector<Stored> results = part.executable->run(arguments, parameters);
      for (size_t index = 0; index < results.size(); ++index) {
        const NodeId id = part.results[index];
        values[id] = on_host ? carry(host_.memory(), memory_, graph_[id].type, results[index]) : results[index];
      }
      if (on_host) ++stats().kernels_on_host;
    }
    std::vector<Stored> outputs;
    for (const NodeId output : graph_.outputs) outputs.push_back(values[output]);
    return outputs;
  }

 private:
  struct Part {
    Graph graph;
    std::map<NodeId, NodeId> copies;  ///< Of the whole graph's nodes.
    std::vector<NodeId> arguments;
    std::vector<NodeId> results;
    std::unique_ptr<Executable> executable;
  };

  NodeId add(Part& part, NodeId id) const {
    Node node = graph_[id];
    for (NodeId& operand : node.operands) operand = bring(part, operand);
    return part.copies[id] = part.graph.add(std::move(node));
  }

  /// A constant or a parameter is repeated in each part that reads it. Other values from outside are its inputs.
  NodeId bring(Part& part, NodeId id) const {
    if (const auto found = part.copies.find(id); found != part.copies.end()) return found->second;
    if (graph_[id].operands.empty() && graph_[id].op != Op::Input) return add(part, id);
    const Slot slot{static_cast<int>(part.arguments.size())};
    part.arguments.push_back(id);
    return part.copies[id] = part.graph.add({Op::Input, graph_[id].type, {}, slot});
  }

  Graph graph_;
  Memory& memory_;
  Backend& host_;
  HostParts::Compile on_device_;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Executable> HostParts::compile(const Graph& graph, const Compile& on_device) {
  bool lacks = false;
  for (const Node& node : graph.nodes) {
    if (target_.holds(node.dtype())) continue;
    lacks = true;
    if (!announced_.insert(node.dtype()).second) continue;
    warn(text("part of a graph runs on the CPU, which is slow, since the device lacks {}. tenun.stats() counts these.",
              node.dtype()));
  }
  if (!lacks) return on_device(graph);
  if (!host_) host_ = open_backend("cpu");
  return std::make_unique<Alternation>(graph, target_, memory_, *host_, on_device);
}

}  // namespace tenun
