// The trace's half that computes values.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "record/trace_term.h"

namespace tenun {
namespace {

constexpr int64_t kMaxReplayedNodes = int64_t{1} << 19;

/// Adds what reads a known value to a subgraph. A single number that is no argument travels as a parameter.
NodeId add_source(Subgraph& subgraph, const std::shared_ptr<Known>& known, const ValueType& type) {
  if (known->argument >= 0 || known->varies || known->produce || !known->is_on_host() ||
      element_count(type.shape) != 1) {
    const Slot slot{static_cast<int>(subgraph.inputs.size())};
    subgraph.inputs.push_back(known);
    const Layout layout = known->stored.buffer ? known->stored.layout : row_major(type.shape.size());
    return subgraph.graph.add({Op::Input, type, {}, slot, layout});
  }
  const Slot slot{static_cast<int>(subgraph.parameters.size())};
  subgraph.parameters.push_back(Scalar::load(type.dtype, known->host.data).bits);
  const NodeId scalar = subgraph.graph.add({Op::Parameter, {type.dtype, {}}, {}, slot});
  return type.shape.empty() ? scalar
                            : subgraph.graph.add({Op::View, type, {scalar}, Placement{Strides(type.shape.size())}});
}

}  // namespace

Trace::Terms Trace::pending_behind(const Terms& roots) {
  Terms pending;
  std::unordered_set<const Term*> seen;
  const auto visit = [&](const Terms& terms) {
    for (const std::shared_ptr<Term>& term : terms) {
      if (!term->known && seen.insert(term.get()).second) pending.push_back(term);
    }
  };
  visit(roots);
  for (size_t next = 0; next < pending.size(); ++next) visit(pending[next]->operands);
  std::ranges::sort(pending, {}, &Term::serial);
  return pending;
}

Subgraph Trace::subgraph_for(const Terms& outputs) {
  Subgraph subgraph;
  std::unordered_map<const void*, NodeId> nodes;
  const auto node_of = [&](const std::shared_ptr<Term>& term) {
    if (!term->known) return nodes.at(term.get());
    const auto [entry, added] = nodes.try_emplace(term->known.get());
    if (added) entry->second = add_source(subgraph, term->known, term->type);
    return entry->second;
  };
  std::vector<NodeId> conditions;
  for (const std::shared_ptr<Term>& term : pending_behind(outputs)) {
    Node node = term->operation;
    for (const std::shared_ptr<Term>& operand : term->operands) node.operands.push_back(node_of(operand));
    if (term->unmet) {
      conditions.push_back(node.operands.back());
      node.operands.pop_back();
      subgraph.failures.push_back(term->unmet);
    }
    nodes.emplace(term.get(), subgraph.graph.add(std::move(node)));
  }
  for (const std::shared_ptr<Term>& output : outputs) subgraph.graph.outputs.push_back(node_of(output));
  subgraph.graph.outputs.insert(subgraph.graph.outputs.end(), conditions.begin(), conditions.end());
  return subgraph;
}

Trace::Terms Trace::shared_among(const Terms& pending, const Terms& roots) {
  // The references that will be gone once the roots are computed, beside the one in `pending`.
  std::unordered_map<const Term*, int64_t> passing;
  for (const std::shared_ptr<Term>& term : pending) {
    for (const std::shared_ptr<Term>& operand : term->operands) ++passing[operand.get()];
  }
  for (const std::shared_ptr<Term>& root : roots) passing[root.get()] = 0;
  Terms shared;
  for (auto term = pending.rbegin(); term != pending.rend(); ++term) {
    if (term->use_count() == passing[term->get()] + 1) continue;
    if (!(*term)->only_moves()) {
      shared.push_back(*term);
    } else if (!(*term)->operands.empty()) {
      --passing[(*term)->operands[0].get()];
    }
  }
  return shared;
}

void Trace::fold(const Terms& roots) {
  std::unordered_set<const Term*> needed;
  for (const std::shared_ptr<Term>& root : roots) needed.insert(root.get());
  Terms constants;
  for (Terms pending = pending_behind(roots); !pending.empty(); pending.pop_back()) {
    const std::shared_ptr<Term>& term = pending.back();
    if (!needed.contains(term.get())) continue;
    if (term->is_worth_folding()) {
      constants.push_back(term);
    } else {
      for (const std::shared_ptr<Term>& operand : term->operands) needed.insert(operand.get());
    }
  }
  std::ranges::reverse(constants);
  Terms small;
  Terms large;
  // Each turn of a loop makes the same constants again.
  std::map<Digest, const Term*> firsts;
  for (const std::shared_ptr<Term>& term : constants) {
    if (std::shared_ptr<Known> earlier = folded_[*term->identity].lock()) term->become(std::move(earlier));
    if (firsts.try_emplace(*term->identity, term.get()).second && !term->known) {
      (term->suits_host() ? small : large).push_back(term);
    }
  }
  compute(small, true);
  compute(large, false);
  for (const std::shared_ptr<Term>& term : constants) term->become(firsts.at(*term->identity)->known);
  for (const auto& [identity, term] : firsts) {
    folded_[identity] = term->known;
    constants_.insert(term->known);
  }
}

void Trace::settle(const Terms& roots, bool exactly, bool may_use_host) {
  const bool on_host = may_use_host && std::ranges::all_of(roots, &Term::suits_host);
  if (!on_host) fold(roots);
  const Terms pending = pending_behind(roots);
  Terms outputs = shared_among(pending, roots);
  for (const std::shared_ptr<Term>& root : roots) {
    if (exactly && root->only_moves()) outputs.push_back(root);
  }
  compute(outputs, on_host);
  for (const std::shared_ptr<Term>& term : pending) term->measure();
}

void Trace::compute(const Terms& outputs, bool on_host) {
  if (outputs.empty()) return;
  Step step{subgraph_for(outputs)};
  step.guards = symbols_.guards().size();
  SymbolValues values = present_values();
  std::vector<Known> results = on_host ? step.subgraph.run_on_host() : step.subgraph.run_on_device(values);
  for (const std::shared_ptr<Known>& input : step.subgraph.inputs) {
    if (on_host) consult(input);
  }
  for (size_t output = 0; output < outputs.size(); ++output) {
    results[output].varies = !on_host && !outputs[output]->identity;
    outputs[output]->become(step.results.emplace_back(std::make_shared<Known>(std::move(results[output]))));
  }
  if (std::ranges::none_of(step.results, &Known::varies)) return;
  step_nodes_ += step.subgraph.graph.size();
  repeatable_ = repeatable_ && step_nodes_ <= kMaxReplayedNodes;
  steps_.push_back(std::move(step));
  if (!repeatable_) steps_.clear();
}

Subgraph Trace::finish(std::span<const Tensor> results) {
  Terms outputs;
  outputs.reserve(results.size());
  for (const Tensor& result : results) outputs.push_back(term_of(result));
  fold(outputs);
  return subgraph_for(outputs);
}

}  // namespace tenun
