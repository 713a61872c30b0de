// The recorder's half that runs the pending graph.

#include <algorithm>
#include <map>
#include <utility>

#include "platform/error.h"
#include "runtime/check/checked_backend.h"
#include "runtime/origin.h"
#include "runtime/recorder.h"

namespace tenun {
namespace {

std::exception_ptr naming(const Origin& origin, const std::exception_ptr& failure) {
  constexpr std::string_view kPattern = "{}. The call was {}";
  if (origin.operation.empty() && origin.place.empty()) return failure;
  try {
    std::rethrow_exception(failure);
  } catch (const IndexError& error) {
    return std::make_exception_ptr(IndexError(kPattern, error.what(), origin));
  } catch (const Error& error) {
    return std::make_exception_ptr(UsageError(kPattern, error.what(), origin));
  } catch (...) {
    return failure;
  }
}

/// The node that has this number once the dead ones are removed.
NodeId live_node(const Graph& graph, NodeId number) {
  const std::vector<bool> live = live_nodes(graph);
  NodeId id = 0;
  while (!live[id] || number-- > 0) ++id;
  return id;
}

}  // namespace

void Recorder::run_pending() {
  detach_stretches();
  Graph& graph = pending_.graph;
  std::vector<NodeId> wanted;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::shared_ptr<Value>& value = pending_.values[id];
    const bool held = value.use_count() > 1;
    if (graph[id].op == Op::Input) {
      const Stored& stored = value->stored;
      std::get<Slot>(graph.nodes[id].attributes).dying =
          !held && stored.buffer.use_count() == 1 && std::cmp_equal(stored.buffer->bytes(), value->type.bytes());
    } else if (held) {
      wanted.push_back(id);
    }
  }
  const std::exception_ptr finding = wanted.empty() ? nullptr : compute(wanted);
  for (const std::shared_ptr<Value>& value : pending_.values) value->node = -1;
  Pending next;
  next.graph.nodes = std::exchange(spare_nodes_, std::move(graph.nodes));
  next.values = std::move(pending_.values);
  next.graph.nodes.clear();
  next.values.clear();
  next.inputs.reserve(pending_.inputs.size());
  next.parameters.reserve(pending_.parameters.size());
  pending_ = std::move(next);
  if (finding) std::rethrow_exception(finding);
}

void Recorder::run_alone(const std::vector<NodeId>& wanted) {
  for (const NodeId input : pending_.inputs) std::get<Slot>(pending_.graph.nodes[input].attributes).dying = false;
  const std::exception_ptr finding = compute(wanted);
  pending_.step_start.reset();
  for (const NodeId id : wanted) {
    // The node stays for its readers, and the value is an input to those that come later.
    std::shared_ptr<Value>& value = pending_.values[id];
    value->node = -1;
    value = std::make_shared<Value>(Value{value->type});
  }
  if (finding) std::rethrow_exception(finding);
}

/// An update that reads parts of its own base, as `x[i] += 1` does, would have to copy all of the base, since the parts
/// keep it alive. Copying the parts is cheaper.
void Recorder::detach_stretches() {
  const Graph& graph = pending_.graph;
  const auto is_unheld_input = [&](NodeId id) {
    return graph[id].op == Op::Input && pending_.values[id].use_count() == 1;
  };
  std::map<const Buffer*, std::vector<Value*>> stretches;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Update || !is_unheld_input(node.operands[0])) continue;
    const std::shared_ptr<Buffer>& buffer = pending_.values[node.operands[0]]->stored.buffer;
    if (buffer.use_count() > 1) stretches.try_emplace(buffer.get());
  }
  if (stretches.empty()) return;
  for (const NodeId id : pending_.inputs) {
    Value& value = *pending_.values[id];
    const auto found = stretches.find(value.stored.buffer.get());
    if (found != stretches.end() && is_unheld_input(id) && std::cmp_less(value.type.bytes(), found->first->bytes())) {
      found->second.push_back(&value);
    }
  }
  for (const auto& [whole, parts] : stretches) {
    size_t bytes = 0;
    for (const Value* part : parts) bytes += part->type.bytes();
    if (2 * bytes > whole->bytes()) continue;
    for (Value* part : parts) {
      Stored own = fresh(backend().memory().allocate(part->type.bytes()), part->stored.layout);
      backend().copy(own.view(), part->stored.view(), part->type.bytes());
      part->stored = std::move(own);
    }
  }
}

std::exception_ptr Recorder::compute(const std::vector<NodeId>& wanted) {
  std::ignore = backend();
  Graph& graph = pending_.graph;
  graph.outputs = wanted;
  std::vector<Requirement> requirements;
  if (!pending_.requirements.empty()) {
    const std::vector<bool> live = live_nodes(graph);
    for (const Requirement& requirement : pending_.requirements) {
      if (!live[requirement.subject]) continue;
      requirements.push_back(requirement);
      graph.outputs.push_back(requirement.holds);
    }
  }
  std::vector<Stored> inputs;
  inputs.reserve(pending_.inputs.size());
  for (const NodeId id : pending_.inputs) inputs.push_back(pending_.values[id]->stored);
  std::vector<Stored> results;
  std::vector<Failure> found;
  std::exception_ptr finding;
  try {
    results = plans_.get(graph).run(inputs, pending_.parameters);
  } catch (const CheckError& error) {
    results = *error.outputs;
    const NodeId id = live_node(graph, error.node);
    const bool has_origin = id < std::ssize(pending_.origins) && pending_.origins[id];
    finding = std::make_exception_ptr(error.naming(has_origin ? *pending_.origins[id] : Origin()));
    if (error.kind == CheckError::Kind::WrongResult) found.emplace_back(id, finding);
  }

  for (size_t index = 0; index < requirements.size(); ++index) {
    std::byte holds{};
    backend().memory().download({&holds, 1}, results[wanted.size() + index].view());
    if (holds != std::byte{0}) continue;
    const Requirement& broken = requirements[index];
    found.emplace_back(broken.subject, naming(*broken.origin, broken.failure));
    if (!unthrown_) unthrown_ = found.back().second;
  }
  const std::vector<std::exception_ptr> failed = failures(found);
  for (size_t output = 0; output < wanted.size(); ++output) {
    Value& value = *pending_.values[wanted[output]];
    value.stored = std::move(results[output]);
    if (!failed.empty()) value.failure = failed[wanted[output]];
  }
  return finding;
}

/// For each node of the graph that has just run, the earliest failure that it depends on. Empty if there is none.
std::vector<std::exception_ptr> Recorder::failures(std::span<const Failure> found) const {
  std::vector<std::exception_ptr> failed;
  std::vector<NodeId> causes;
  const auto fail = [&](NodeId id, const std::exception_ptr& failure) {
    failed.resize(pending_.graph.size());
    causes.resize(pending_.graph.size(), pending_.graph.size());
    failed[id] = failure;
    causes[id] = id;
  };
  for (const NodeId id : pending_.inputs) {
    if (pending_.values[id]->failure) fail(id, pending_.values[id]->failure);
  }
  for (const auto& [id, failure] : found) fail(id, failure);
  for (NodeId id = 0; id < std::ssize(failed); ++id) {
    for (const NodeId operand : pending_.graph[id].operands) causes[id] = std::min(causes[id], causes[operand]);
    if (causes[id] < id) failed[id] = failed[causes[id]];
  }
  return failed;
}

}  // namespace tenun
