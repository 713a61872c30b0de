// The recorder's part that runs the pending graph.

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "check/checked_backend.h"
#include "execute/annotation.h"
#include "execute/origin.h"
#include "platform/error.h"
#include "platform/prefetch.h"
#include "record/recorder.h"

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

Graph with_operations(Graph graph, std::span<const std::shared_ptr<const Origin>> origins) {
  for (size_t id = 0; id < origins.size(); ++id) {
    if (origins[id] && !origins[id]->operation.empty()) graph.nodes[id].operation = intern(origins[id]->operation);
  }
  return graph;
}

/// The node that has this number once the dead ones are removed.
NodeId live_node(const Graph& graph, NodeId number) {
  const std::vector<bool> live = live_nodes(graph);
  NodeId id = 0;
  while (!live[id] || number-- > 0) ++id;
  return id;
}

/// Moves a graph's inputs side by side for a run, and back after it. Copies would allocate and count references.
template <typename HomeOf>
class LentInputs {
 public:
  LentInputs(size_t count, HomeOf home_of) : home_of_(home_of), inputs_(count) { swap(); }
  ~LentInputs() { swap(); }
  LentInputs(const LentInputs&) = delete;
  LentInputs& operator=(const LentInputs&) = delete;

  std::span<const Stored> by_slot() const { return inputs_; }

 private:
  void swap() {
    for (size_t slot = 0; slot < inputs_.size(); ++slot) std::swap(inputs_[slot], home_of_(slot));
  }

  HomeOf home_of_;
  std::vector<Stored> inputs_;
};

}  // namespace

void Recorder::Pending::restart(int64_t time) {
  graph.restart();
  values.clear();
  inputs.clear();
  parameters.clear();
  requirements.clear();
  origins.clear();
  follows_update.clear();
  start_time = time;
  bytes_uploaded = 0;
  has_ended_pass = false;
  has_failures = false;
  is_oversized = false;
}

void Recorder::run_pending() {
  std::exception_ptr finding;
  while (!try_run_pending(finding)) continue;
  if (finding) std::rethrow_exception(finding);
}

bool Recorder::try_run_pending(std::exception_ptr& finding) {
  PendingGraph& graph = pending_.graph;
  graph.outputs().clear();
  pending_.capture.reset();
  // An interrupted run holds buffers, which would not be seen to be donated.
  if (unfinished_) std::ignore = backend();
  journal_.pin(pending_.has_failures);
  copy_out_slices();
  std::vector<NodeId> wanted;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::shared_ptr<Value>& value = pending_.values[id];
    const bool held = value.use_count() > 1;
    if (graph[id].op == Op::Input) {
      graph.set_donated(id, !held && owns_buffer(*value));
    } else if (held && !value->failure) {
      wanted.push_back(id);
    }
  }
  if (!try_compute(wanted, true, finding)) return false;
  constexpr NodeId kAhead = 8;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (id + kAhead < graph.size()) prefetch(pending_.values[id + kAhead].get());
    pending_.values[id]->node = -1;
  }
  journal_.commit();
  recycle_values();
  pending_.restart(time());
  return true;
}

bool Recorder::owns_buffer(const Value& value) {
  return value.stored.buffer.use_count() == 1 && value.stored.buffer->bytes() == value.type.bytes();
}

/// Keeps the memory of the graph's unheld values for those of the next graph.
void Recorder::recycle_values() {
  spare_values_.clear();
  // The journal's weak references would take a recycled value for the one that they knew.
  if (journal_.has_entries()) return;
  for (const std::shared_ptr<Value>& value : std::views::reverse(pending_.values)) {
    if (value.use_count() > 1) continue;
    // Unlike reading the count, changing it orders this after the last use by another thread.
    spare_values_.push_back(value);
    value->clear();
  }
}

bool Recorder::try_run_alone(const std::vector<NodeId>& wanted) {
  for (const NodeId input : pending_.inputs) pending_.graph.set_donated(input, false);
  std::exception_ptr finding;
  if (!try_compute(wanted, false, finding)) return false;
  for (const NodeId id : wanted) {
    // The node stays for its readers, and the value is an input to those that come later.
    std::shared_ptr<Value>& value = pending_.values[id];
    value->node = -1;
    value = std::make_shared<Value>(Value{.type = value->type, .pass = value->pass});
  }
  if (finding) std::rethrow_exception(finding);
  return true;
}

/// An update that reads parts of its own base, as `x[i] += 1` does, would have to copy all of the base, since the parts
/// keep it alive. Copying the parts is cheaper.
void Recorder::copy_out_slices() {
  const PendingGraph& graph = pending_.graph;
  const auto is_unheld_input = [&](NodeId id) {
    return graph[id].op == Op::Input && pending_.values[id].use_count() == 1;
  };
  std::map<const Buffer*, std::vector<Value*>> slices;
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::Update || !is_unheld_input(node.operands[0])) continue;
    const std::shared_ptr<Buffer>& buffer = pending_.values[node.operands[0]]->stored.buffer;
    if (buffer.use_count() > 1) slices.try_emplace(buffer.get());
  }
  if (slices.empty()) return;
  for (const NodeId id : pending_.inputs) {
    Value& value = *pending_.values[id];
    const auto found = slices.find(value.stored.buffer.get());
    if (found != slices.end() && is_unheld_input(id) && value.type.bytes() < found->first->bytes()) {
      found->second.push_back(&value);
    }
  }
  for (const auto& [whole, parts] : slices) {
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

bool Recorder::try_compute(const std::vector<NodeId>& wanted, bool checks_all, std::exception_ptr& finding) {
  if (pending_.graph.size() == 0) return true;
  const Graph& graph = pending_.graph.graph();
  pending_.graph.outputs() = wanted;
  std::vector<const Requirement*> checked;
  if (!pending_.requirements.empty()) {
    const std::vector<bool> live = live_nodes(graph);
    for (const Requirement& requirement : pending_.requirements) {
      const bool is_due = live[requirement.subject] || (checks_all && requirement.duty == Requirement::Duty::Throw);
      if (!is_due || pending_.values[requirement.subject]->failure) continue;
      checked.push_back(&requirement);
      pending_.graph.outputs().push_back(requirement.holds);
    }
  }
  if (graph.outputs.empty()) return true;

  std::ignore = backend();
  Executable::Run run;
  try {
    const auto preconditions = static_cast<int>(checked.size());
    const Digest key = pending_.graph.key(plans_, preconditions);
    const std::shared_ptr<Executable> executable =
        is_annotating() ? plans_.get(with_operations(graph, pending_.origins), key, preconditions)
                        : plans_.get(graph, key, preconditions);
    const LentInputs inputs(pending_.inputs.size(),
                            [this](size_t slot) -> Stored& { return pending_.values[pending_.inputs[slot]]->stored; });
    run = executable->start(inputs.by_slot(), pending_.parameters);
  } catch (const PreconditionError& error) {
    for (const int index : *error.unmet) {
      const Requirement& unmet = *checked[index];
      const auto failure = std::make_shared<const Failure>(
          Failure{naming(*unmet.origin, unmet.failure.error), unmet.failure.time, unmet.failure.pass});
      pending_.values[unmet.subject]->failure = failure;
      Journal::Thread& caller = *unmet.thread;
      const bool has_recent = caller.unthrown && caller.unthrown->pass >= caller.last_pass;
      if (!has_recent && unmet.duty != Requirement::Duty::Spoil) caller.unthrown = failure;
    }
    spread_failures();
    return false;
  } catch (const CheckError& error) {
    run.outputs = *error.outputs;
    const NodeId id = live_node(graph, error.node);
    const bool has_origin = id < std::ssize(pending_.origins) && pending_.origins[id];
    finding = std::make_exception_ptr(error.naming(has_origin ? *pending_.origins[id] : Origin()));
    if (error.kind == CheckError::Kind::WrongResult) {
      pending_.values[id]->failure = std::make_shared<const Failure>(Failure{finding});
      spread_failures();
    }
  }
  unfinished_ = std::move(run.rest);
  for (size_t output = 0; output < wanted.size(); ++output)
    pending_.values[wanted[output]]->stored = std::move(run.outputs[output]);
  return true;
}

/// Gives each pending value the earliest failure that it depends on.
void Recorder::spread_failures() {
  pending_.has_failures = true;
  for (NodeId id = 0; id < pending_.graph.size(); ++id) {
    std::shared_ptr<const Failure>& failure = pending_.values[id]->failure;
    for (const NodeId operand : pending_.graph[id].operands)
      failure = earlier(failure, pending_.values[operand]->failure);
  }
}

}  // namespace tenun
