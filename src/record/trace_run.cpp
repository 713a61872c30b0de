// The trace's half that computes values.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "record/traced_value.h"

namespace tenun {
namespace {

constexpr int64_t kMaxReplayedNodes = int64_t{1} << 19;

/// Adds what reads a concrete value to a subgraph. A single number that is no argument travels as a parameter.
NodeId add_source(Subgraph& subgraph, const std::shared_ptr<ConcreteValue>& concrete, const ValueType& type) {
  if (concrete->argument >= 0 || concrete->varies || concrete->produce || !concrete->is_on_host() ||
      element_count(type.shape) != 1) {
    const Slot slot{static_cast<int>(subgraph.inputs.size())};
    subgraph.inputs.push_back(concrete);
    const Layout layout = concrete->stored.buffer ? concrete->stored.layout : row_major(type.shape.size());
    return subgraph.graph.add({Op::Input, type, {}, slot, layout});
  }
  const Slot slot{static_cast<int>(subgraph.parameters.size())};
  subgraph.parameters.push_back(Scalar::load(type.dtype, concrete->host.data).bits);
  const NodeId scalar = subgraph.graph.add({Op::Parameter, {type.dtype, {}}, {}, slot});
  return type.shape.empty() ? scalar
                            : subgraph.graph.add({Op::View, type, {scalar}, Placement{Strides(type.shape.size())}});
}

}  // namespace

Trace::TracedValues Trace::pending_behind(const TracedValues& roots) {
  TracedValues pending;
  std::unordered_set<const TracedValue*> seen;
  const auto visit = [&](const TracedValues& traced_operands) {
    for (const std::shared_ptr<TracedValue>& traced : traced_operands) {
      if (!traced->concrete && seen.insert(traced.get()).second) pending.push_back(traced);
    }
  };
  visit(roots);
  for (size_t next = 0; next < pending.size(); ++next) visit(pending[next]->operands);
  std::ranges::sort(pending, {}, &TracedValue::serial);
  return pending;
}

Subgraph Trace::subgraph_for(const TracedValues& outputs) {
  Subgraph subgraph;
  std::unordered_map<const void*, NodeId> nodes;
  const auto node_of = [&](const std::shared_ptr<TracedValue>& traced) {
    if (!traced->concrete) return nodes.at(traced.get());
    const auto [entry, added] = nodes.try_emplace(traced->concrete.get());
    if (added) entry->second = add_source(subgraph, traced->concrete, traced->type);
    return entry->second;
  };
  std::vector<NodeId> conditions;
  for (const std::shared_ptr<TracedValue>& traced : pending_behind(outputs)) {
    Node node = traced->operation;
    for (const std::shared_ptr<TracedValue>& operand : traced->operands) node.operands.push_back(node_of(operand));
    if (traced->unmet) {
      conditions.push_back(node.operands.back());
      node.operands.pop_back();
      subgraph.failures.push_back(traced->unmet);
    }
    nodes.emplace(traced.get(), subgraph.graph.add(std::move(node)));
  }
  for (const std::shared_ptr<TracedValue>& output : outputs) subgraph.graph.outputs.push_back(node_of(output));
  subgraph.graph.outputs.insert(subgraph.graph.outputs.end(), conditions.begin(), conditions.end());
  return subgraph;
}

Trace::TracedValues Trace::shared_among(const TracedValues& pending, const TracedValues& roots) {
  // The references that will be gone once the roots are computed, beside the one in `pending`.
  std::unordered_map<const TracedValue*, int64_t> passing;
  for (const std::shared_ptr<TracedValue>& traced : pending) {
    for (const std::shared_ptr<TracedValue>& operand : traced->operands) ++passing[operand.get()];
  }
  for (const std::shared_ptr<TracedValue>& root : roots) passing[root.get()] = 0;
  TracedValues shared;
  for (auto traced = pending.rbegin(); traced != pending.rend(); ++traced) {
    if (traced->use_count() == passing[traced->get()] + 1) continue;
    if (!(*traced)->only_moves()) {
      shared.push_back(*traced);
    } else if (!(*traced)->operands.empty()) {
      --passing[(*traced)->operands[0].get()];
    }
  }
  return shared;
}

void Trace::fold(const TracedValues& roots) {
  std::unordered_set<const TracedValue*> needed;
  for (const std::shared_ptr<TracedValue>& root : roots) needed.insert(root.get());
  TracedValues constants;
  for (TracedValues pending = pending_behind(roots); !pending.empty(); pending.pop_back()) {
    const std::shared_ptr<TracedValue>& traced = pending.back();
    if (!needed.contains(traced.get())) continue;
    if (traced->is_worth_folding()) {
      constants.push_back(traced);
    } else {
      for (const std::shared_ptr<TracedValue>& operand : traced->operands) needed.insert(operand.get());
    }
  }
  std::ranges::reverse(constants);
  TracedValues small;
  TracedValues large;
  // Each turn of a loop makes the same constants again.
  std::map<Digest, const TracedValue*> firsts;
  for (const std::shared_ptr<TracedValue>& traced : constants) {
    if (std::shared_ptr<ConcreteValue> earlier = folded_[*traced->identity].lock()) traced->become(std::move(earlier));
    if (firsts.try_emplace(*traced->identity, traced.get()).second && !traced->concrete) {
      (traced->suits_host() ? small : large).push_back(traced);
    }
  }
  compute(small, true);
  compute(large, false);
  for (const std::shared_ptr<TracedValue>& traced : constants) traced->become(firsts.at(*traced->identity)->concrete);
  for (const auto& [identity, traced] : firsts) {
    folded_[identity] = traced->concrete;
    constants_.insert(traced->concrete);
  }
}

void Trace::materialize(const TracedValues& roots, bool exactly, bool may_use_host) {
  const bool on_host = may_use_host && std::ranges::all_of(roots, &TracedValue::suits_host);
  if (!on_host) fold(roots);
  const TracedValues pending = pending_behind(roots);
  TracedValues outputs = shared_among(pending, roots);
  for (const std::shared_ptr<TracedValue>& root : roots) {
    if (exactly && root->only_moves()) outputs.push_back(root);
  }
  compute(outputs, on_host);
  for (const std::shared_ptr<TracedValue>& traced : pending) traced->measure();
}

void Trace::compute(const TracedValues& outputs, bool on_host) {
  if (outputs.empty()) return;
  Segment segment{subgraph_for(outputs)};
  segment.guards = symbols_.guards().size();
  SymbolValues values = present_values();
  std::vector<ConcreteValue> results =
      on_host ? segment.subgraph.run_on_host() : segment.subgraph.run_on_device(values);
  for (const std::shared_ptr<ConcreteValue>& input : segment.subgraph.inputs) {
    if (on_host) specialize_on(input);
  }
  for (size_t output = 0; output < outputs.size(); ++output) {
    results[output].varies = !on_host && !outputs[output]->identity;
    outputs[output]->become(segment.results.emplace_back(std::make_shared<ConcreteValue>(std::move(results[output]))));
  }
  if (std::ranges::none_of(segment.results, &ConcreteValue::varies)) return;
  segment_nodes_ += segment.subgraph.graph.size();
  repeatable_ = repeatable_ && segment_nodes_ <= kMaxReplayedNodes;
  segments_.push_back(std::move(segment));
  if (!repeatable_) segments_.clear();
}

Subgraph Trace::finish(std::span<const Tensor> results) {
  TracedValues outputs;
  outputs.reserve(results.size());
  for (const Tensor& result : results) outputs.push_back(traced_of(result));
  fold(outputs);
  return subgraph_for(outputs);
}

}  // namespace tenun
