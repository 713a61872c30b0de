#include "execute/unroll_body.h"

namespace tenun {
namespace {

Placement place_in_vector(const ValueType& slice, int position) {
  return {row_major_strides(slice.shape), position * element_count(slice.shape)};
}

/// Adds the nodes of `body` with `arguments` for its inputs, and gives its outputs.
std::vector<NodeId> append_trip(Graph& graph, const Graph& body, const std::vector<NodeId>& arguments) {
  std::vector<NodeId> renamed;
  renamed.reserve(body.size());
  for (Node node : body.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    renamed.push_back(node.op == Op::Input ? arguments[node.get<Slot>().slot] : graph.add(std::move(node)));
  }
  std::vector<NodeId> outputs = body.outputs;
  for (NodeId& output : outputs) output = renamed[output];
  return outputs;
}

}  // namespace

Graph unroll_body(const SplitGraph::LoopCall& call, int count) {
  Graph graph = call.invariants.graph;
  int slots = static_cast<int>(call.invariants.inputs.size());
  const auto add_input = [&](const ValueType& type, bool donated) {
    return graph.add({Op::Input, type, {}, Slot{slots++, donated}, row_major(type.shape.size())});
  };
  const auto add_vector = [&](const ValueType& slice, bool donated) {
    return add_input({slice.dtype, {count * element_count(slice.shape)}}, donated);
  };
  std::vector<NodeId> states;
  std::vector<NodeId> sequences;
  std::vector<NodeId> stacks;
  states.reserve(call.states.size());
  sequences.reserve(call.sequences.size());
  stacks.reserve(call.stacked.size());
  for (const SplitGraph::State& state : call.states) states.push_back(add_input(state.type, true));
  for (const SplitGraph::Sequence& sequence : call.sequences) sequences.push_back(add_vector(sequence.slice, false));
  for (const ValueType& slice : call.stacked) stacks.push_back(add_vector(slice, true));

  for (int trip = 0; trip < count; ++trip) {
    const int position = call.reverse ? count - 1 - trip : trip;
    std::vector<NodeId> arguments = states;
    for (size_t place = 0; place < sequences.size(); ++place) {
      const ValueType& slice = call.sequences[place].slice;
      arguments.push_back(graph.add({Op::View, slice, {sequences[place]}, place_in_vector(slice, position)}));
    }
    arguments.insert(arguments.end(), graph.outputs.begin(), graph.outputs.end());
    const std::vector<NodeId> outputs = append_trip(graph, call.body, arguments);
    states.assign(outputs.begin(), outputs.begin() + std::ssize(call.states));
    for (size_t place = 0; place < stacks.size(); ++place) {
      const NodeId slice = outputs[states.size() + place];
      NodeId& stack = stacks[place];
      stack =
          graph.add({Op::Update, graph[stack].type, {stack, slice}, place_in_vector(call.stacked[place], position)});
    }
  }
  graph.outputs = std::move(states);
  graph.outputs.insert(graph.outputs.end(), stacks.begin(), stacks.end());
  return graph;
}

}  // namespace tenun
