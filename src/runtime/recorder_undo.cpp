// The recorder's way back from a step that does not fit the device.

#include <algorithm>

#include "platform/error.h"
#include "runtime/recorder.h"

namespace tenun {
namespace {

/// Marks the largest values that the graph's outputs need, and all that is computed from them.
void lose_largest(const Graph& graph, std::vector<bool>& lost) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int64_t> bytes(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].op != Op::Input && graph[id].op != Op::View) bytes[id] = graph[id].type.bytes();
  }
  for (const NodeId id : graph.outputs) bytes[id] = graph[id].type.bytes();
  const int64_t largest = std::ranges::max(bytes);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto is_lost = [&](NodeId operand) -> bool { return lost[operand]; };
    if (2 * bytes[id] >= largest || std::ranges::any_of(graph[id].operands, is_lost)) lost[id] = true;
  }
}

}  // namespace

void Recorder::begin_step() {
  const std::scoped_lock lock(mutex_);
  pending_.step_start = pending_.graph.size();
}

bool Recorder::is_step_pending() {
  const std::scoped_lock lock(mutex_);
  return pending_.step_start.has_value();
}

void Recorder::undo_step(std::span<std::vector<Tensor>> histories) {
  const std::scoped_lock lock(mutex_);
  std::vector<bool> lost(pending_.step_start.value_or(0), false);
  lost.resize(pending_.graph.size(), true);
  const auto is_pending = [](const Tensor& tensor) { return !tensor.value_->stored.buffer; };
  const auto is_lost = [&](const Tensor& tensor) { return is_pending(tensor) && lost[tensor.value_->node]; };
  for (;;) {
    std::vector<NodeId> wanted;
    for (std::vector<Tensor>& history : histories) {
      if (std::ranges::all_of(history, is_lost)) continue;
      while (is_lost(history.back())) history.pop_back();
      if (is_pending(history.back())) wanted.push_back(history.back().value_->node);
    }
    if (wanted.empty()) return;
    std::ranges::sort(wanted);
    wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
    try {
      return run_alone(wanted);
    } catch (const OutOfMemoryError&) {
      pending_.graph.outputs = wanted;
      lose_largest(pending_.graph, lost);
    }
  }
}

}  // namespace tenun
