// Each node belongs to the segment in which it stands. The parts are then built from the last to the first: each one
// takes the nodes behind its outputs, and asks the earlier segments for those that belong to them.

#include "execute/split_at_loops.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "execute/prune_loop.h"

namespace tenun {
namespace {

/// Arithmetic on constants is repeated if no step of it costs more vector instructions than this.
constexpr int kMaxRepeatedCost = 2;

/// Stands for a body where a segment's number is asked for.
constexpr int kBody = -1;

bool is_contiguous_view(const Node& node) {
  if (node.op != Op::View) return false;
  const Strides dense = row_major_strides(node.shape());
  for (int dim = 0; dim < node.rank(); ++dim) {
    if (node.shape()[dim] != 1 && node.get<Placement>().strides[dim] != dense[dim]) return false;
  }
  return true;
}

/// Is equal for the nodes that are results of one loop.
std::vector<int64_t> call_key(Node node) {
  std::get<Loop>(node.attributes).result = 0;
  node.type = {};
  std::vector<int64_t> words(node.operands.begin(), node.operands.end());
  append_words(node, words);
  return words;
}

class Splitter {
 public:
  explicit Splitter(const Graph& graph) : graph_(graph), segment_of_(graph.size()), is_repeated_(graph.size()) {
    find_calls();
    find_repeated_nodes();
    for (const Node& node : graph.nodes) {
      if (node.op == Op::Input) split_.slots = std::max(split_.slots, node.get<Slot>().slot + 1);
    }
    split_.values = split_.slots;
    wanted_.resize(calls_.size() + 1);
  }

  SplitGraph run(int preconditions) && {
    const auto checks = std::span(graph_.outputs).last(preconditions);
    for (const NodeId id : std::span(graph_.outputs).first(graph_.outputs.size() - preconditions)) want(id);
    for (const NodeId id : graph_.outputs) {
      split_.outputs.push_back(value_of(id));
      is_used_later_.insert(id);
    }
    const int last = static_cast<int>(calls_.size());
    for (int number = last; number >= 0; --number) {
      if (number < last) split_.loops.push_back(call(calls_[number]));
      std::vector<NodeId> outputs(wanted_[number].begin(), wanted_[number].end());
      if (number == last) outputs.insert(outputs.end(), checks.begin(), checks.end());
      SplitGraph::Segment& segment = split_.segments.emplace_back(extract(outputs, number));
      for (const NodeId id : outputs) segment.outputs.push_back(value_of(id));
    }
    std::ranges::reverse(split_.segments);
    std::ranges::reverse(split_.loops);
    return std::move(split_);
  }

 private:
  void find_calls() {
    std::map<std::vector<int64_t>, size_t> numbers;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      segment_of_[id] = static_cast<int>(calls_.size());
      if (graph_[id].op != Op::Loop) continue;
      const auto [entry, is_new] = numbers.try_emplace(call_key(graph_[id]), calls_.size());
      if (is_new) calls_.emplace_back();
      calls_[entry->second].push_back(id);
    }
  }

  void find_repeated_nodes() {
    std::vector<bool> reads_no_memory(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const OpInfo& op = info(node.op);
      const bool is_cheap = node.op != Op::Input && op.op_class != OpClass::Anchor && op.cost <= kMaxRepeatedCost;
      reads_no_memory[id] =
          is_cheap && std::ranges::all_of(node.operands, [&](NodeId x) { return reads_no_memory[x]; });
      const bool widens = node.op == Op::Cast && size_of(node.dtype()) > size_of(graph_[node.operands[0]].dtype());
      is_repeated_[id] = reads_no_memory[id] || node.op == Op::View || widens;
    }
  }

  bool is_made_by_segment(NodeId id) const { return graph_[id].op != Op::Input && graph_[id].op != Op::Loop; }

  bool is_computed_in(int segment, NodeId id) const {
    // A body's parameters would be sent to the device for each trip.
    if (segment == kBody) return is_repeated_[id] && graph_[id].op != Op::Parameter;
    return is_made_by_segment(id) && (is_repeated_[id] || segment_of_[id] == segment);
  }

  int value_of(NodeId id) {
    if (graph_[id].op == Op::Input) return graph_[id].get<Slot>().slot;
    const auto [entry, is_new] = values_.try_emplace(id, split_.values);
    if (is_new) ++split_.values;
    return entry->second;
  }

  void want(NodeId id) {
    if (is_made_by_segment(id)) wanted_[segment_of_[id]].insert(id);
  }

  /// Must be called in the reverse of the order in which the values are taken.
  SplitGraph::Use use(NodeId id) {
    want(id);
    return {value_of(id), is_used_later_.insert(id).second};
  }

  std::set<NodeId> nodes_behind(std::span<const NodeId> outputs, int segment) const {
    std::set<NodeId> found;
    for (std::vector<NodeId> open(outputs.begin(), outputs.end()); !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      const bool is_new = found.insert(id).second;
      if (!is_new || !is_computed_in(segment, id)) continue;
      open.insert(open.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    return found;
  }

  SplitGraph::Segment extract(std::span<const NodeId> outputs, int number) {
    SplitGraph::Segment segment;
    std::map<NodeId, NodeId> renamed;
    for (const NodeId id : nodes_behind(outputs, number)) {
      Node node = graph_[id];
      if (!is_computed_in(number, id)) {
        node = {Op::Input, node.type, {}, Slot{static_cast<int>(segment.inputs.size())}, row_major(node.rank())};
        segment.inputs.push_back(use(id));
      } else if (node.op == Op::Parameter) {
        segment.parameters.push_back(node.get<Slot>().slot);
        node.attributes = Slot{static_cast<int>(segment.parameters.size()) - 1};
      }
      for (NodeId& operand : node.operands) operand = renamed.at(operand);
      renamed[id] = segment.graph.add(std::move(node));
      segment.origins.push_back(id);
    }
    for (const NodeId id : outputs) segment.graph.outputs.push_back(renamed.at(id));
    return segment;
  }

  SplitGraph::Sequence sequence(NodeId id) {
    ValueType slice = graph_[id].type;
    slice.shape.erase(slice.shape.begin());
    Size first_element = 0;
    for (; is_contiguous_view(graph_[id]); id = graph_[id].operands[0])
      first_element += graph_[id].get<Placement>().offset;
    return {use(id), graph_[id].type, first_element, std::move(slice)};
  }

  SplitGraph::LoopCall call(std::span<const NodeId> results) {
    const Node& node = graph_[results[0]];
    const Loop& loop = node.get<Loop>();
    std::vector<int> outputs;
    outputs.reserve(results.size());
    for (const NodeId id : results) outputs.push_back(graph_[id].get<Loop>().result);
    PrunedLoop pruned = prune_loop(loop, outputs);
    std::vector<NodeId> operands = pruned.operands;
    for (NodeId& operand : operands) operand = node.operands[operand];

    SplitGraph::LoopCall call;
    call.body = std::move(pruned.body);
    call.trips = loop.trips;
    call.reverse = loop.reverse;
    call.origin = results[0];
    call.invariants = extract(std::span(operands).subspan(pruned.carried + pruned.sliced), kBody);
    call.sequences.resize(pruned.sliced);
    for (int place = pruned.sliced; place-- > 0;) call.sequences[place] = sequence(operands[pruned.carried + place]);
    call.states.resize(pruned.carried);
    for (int place = pruned.carried; place-- > 0;)
      call.states[place] = {use(operands[place]), graph_[operands[place]].type};
    for (const NodeId slice : std::span(call.body.outputs).subspan(pruned.carried))
      call.stacked.push_back(call.body[slice].type);
    for (size_t place = 0; place < results.size(); ++place)
      call.results.push_back({pruned.results[place], value_of(results[place])});
    return call;
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> calls_;  ///< For each loop, the nodes of its results.
  std::vector<int> segment_of_;
  std::vector<bool> is_repeated_;
  std::vector<std::set<NodeId>> wanted_;  ///< For each segment, what it must store.
  std::set<NodeId> is_used_later_;
  std::map<NodeId, int> values_;
  SplitGraph split_;
};

}  // namespace

SplitGraph split_at_loops(const Graph& graph, int preconditions) { return Splitter(graph).run(preconditions); }

}  // namespace tenun
