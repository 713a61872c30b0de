#include "check/witness.h"

#include <algorithm>

#include "platform/error.h"

namespace tenun::check {
namespace {

constexpr int64_t kMaxSteps = 48;

bool aggregates(const Node& node) {
  return node.op == Op::Contract || node.op == Op::Scan || node.op == Op::Scatter || node.op == Op::Sort;
}

}  // namespace

Witness::Witness(Runner& runner, const Job& job, bool remembers)
    : runner_(runner),
      graph_(job.graph),
      rest_(job),
      remembers_(remembers),
      budget_(static_cast<int64_t>(runner.backend().memory().capacity() / 8)),
      steps_(graph_.size()),
      last_reader_(graph_.size(), -1),
      known_(graph_.size()) {
  rest_.keep_inputs();
  rest_.take_definitions();
  choose_probes();
  find_last_readers();
}

void Witness::choose_probes() {
  const std::vector<bool> live = live_nodes(graph_);
  std::vector<bool> is_probe(graph_.size());
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (!live[id] || !aggregates(graph_[id])) continue;
    is_probe[id] = true;
    for (const NodeId operand : graph_[id].operands) {
      const NodeId source = picked_from(graph_, operand);
      is_probe[source] = !graph_[source].operands.empty();
    }
  }
  for (const NodeId id : graph_.outputs) is_probe[id] = graph_[id].op != Op::Input;
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph_[id];
    for (const NodeId operand : node.operands) {
      const int64_t steps = is_probe[operand] ? 1 : steps_[operand];
      steps_[id] = node.op == Op::Update ? std::max(steps_[id], steps) : steps_[id] + steps;
    }
    // A view may be far larger than its source, so it is seldom stored.
    if (++steps_[id] > (node.op == Op::View ? 2 : 1) * kMaxSteps) is_probe[id] = true;
    if (is_probe[id]) probes_.push_back(id);
  }
}

void Witness::find_last_readers() {
  for (NodeId id = graph_.size(); id-- > 0;) {
    const NodeId reader = std::ranges::binary_search(probes_, id) ? id : last_reader_[id];
    for (const NodeId operand : graph_[id].operands) last_reader_[operand] = std::max(last_reader_[operand], reader);
  }
}

void Witness::run(const std::function<bool(NodeId)>& visit) {
  Backend& backend = runner_.backend();
  std::multimap<NodeId, NodeId> expiring;
  const auto learn = [&](NodeId id) {
    known_[id] = fetch(backend, graph_[id].type, rest_.inputs[rest_.graph[id].get<Slot>().slot]);
    if (!remembers_) expiring.emplace(last_reader_[id], id);
  };
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].op == Op::Input && last_reader_[id] >= 0) learn(id);
  }
  for (size_t next = 0, computed = 0; next < probes_.size(); ++next) {
    if (next == computed) computed += compute(std::span(probes_).subspan(next));
    learn(probes_[next]);
    if (!visit(probes_[next])) return;
    for (; !expiring.empty() && expiring.begin()->first <= probes_[next]; expiring.erase(expiring.begin())) {
      const NodeId id = expiring.begin()->second;
      known_[id].reset();
      rest_.inputs[rest_.graph[id].get<Slot>().slot] = {};
    }
  }
}

size_t Witness::compute(std::span<const NodeId> probes) {
  for (;;) {
    size_t count = 1;
    int64_t bytes = graph_[probes[0]].type.bytes();
    while (count < probes.size() && bytes + graph_[probes[count]].type.bytes() <= budget_) {
      bytes += graph_[probes[count++]].type.bytes();
    }
    rest_.graph.outputs.assign(probes.begin(), probes.begin() + static_cast<int64_t>(count));
    try {
      std::vector<Stored> results = runner_.run(rest_);
      for (size_t index = 0; index < count; ++index) rest_.give(probes[index], std::move(results[index]));
      return count;
    } catch (const OutOfMemoryError&) {
      if (count == 1) throw;
      budget_ = bytes / 2 - 1;
    }
  }
}

}  // namespace tenun::check
