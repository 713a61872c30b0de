#include "check/narrow.h"

#include <algorithm>
#include <set>

#include "platform/error.h"

namespace tenun::check {
namespace {

/// The live nodes at which a job may be cut. Views go with their readers, since they may be far larger than any buffer.
std::vector<NodeId> steps_of(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  const std::set<NodeId> outputs(graph.outputs.begin(), graph.outputs.end());
  std::vector<NodeId> steps;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const bool computes = !graph[id].operands.empty() && graph[id].op != Op::View;
    if (live[id] && (computes || outputs.contains(id))) steps.push_back(id);
  }
  return steps;
}

/// Those of the first `count` steps that the later ones read.
std::set<NodeId> crossing(const Graph& graph, const std::vector<NodeId>& steps, size_t count) {
  std::set<NodeId> found;
  for (const NodeId reader : std::span(steps).subspan(count)) {
    for (NodeId id : graph[reader].operands) {
      while (graph[id].op == Op::View && !std::ranges::binary_search(steps, id)) id = graph[id].operands[0];
      if (id < steps[count] && std::ranges::binary_search(steps, id)) found.insert(id);
    }
  }
  return found;
}

class Narrower {
 public:
  Narrower(Runner& runner, Fault fault, Sampling sampling)
      : runner_(runner), fault_(std::move(fault)), sampling_(sampling) {
    // A part's outputs may be left uncovered, and would then differ from run to run.
    for (Node& node : fault_.job.graph.nodes) {
      if (node.op == Op::Blank) node = {Op::Constant, node.type, {}, Scalar{node.dtype(), 0}};
    }
  }

  Fault run() {
    try {
      drop_start();
      drop_end();
      drop_start();
    } catch (const OutOfMemoryError&) {
      return fault_;
    }
    return fault_;
  }

 private:
  bool adopt_if_wrong(const Job& job) {
    std::optional<Finding> finding = find_difference(runner_, job, runner_.run(job), sampling_);
    if (finding) fault_ = {job, std::move(*finding)};
    return finding.has_value();
  }

  /// Keeps only what leads to the faulty node, and of that the last steps, with the device's results for the others.
  void drop_start() {
    Job alone = fault_.job;
    alone.graph.outputs = {fault_.finding.node};
    if (alone.graph.outputs != fault_.job.graph.outputs) adopt_if_wrong(alone);
    const Job whole = fault_.job;
    const std::vector<NodeId> steps = steps_of(whole.graph);
    for (size_t kept = 1; kept < steps.size(); kept += (kept + 1) / 2) {
      const size_t dropped = steps.size() - kept;
      const std::set<NodeId> given = crossing(whole.graph, steps, dropped);
      Job start = whole;
      start.graph.outputs.assign(given.begin(), given.end());
      const std::vector<Stored> values = given.empty() ? std::vector<Stored>() : runner_.run(start);
      Job end = whole;
      for (size_t index = 0; index < values.size(); ++index) end.give(start.graph.outputs[index], values[index]);
      std::erase_if(end.graph.outputs, [&](NodeId id) { return id < steps[dropped]; });
      if (adopt_if_wrong(end)) return;
    }
  }

  /// Bisects for the fewest first steps that go wrong.
  void drop_end() {
    const Job whole = fault_.job;
    const std::vector<NodeId> steps = steps_of(whole.graph);
    for (size_t right = 0, wrong = steps.size(); wrong - right > 1;) {
      const size_t count = (right + wrong) / 2;
      std::set<NodeId> outputs = crossing(whole.graph, steps, count);
      for (const NodeId id : whole.graph.outputs) {
        if (id < steps[count]) outputs.insert(id);
      }
      Job start = whole;
      start.graph.outputs.assign(outputs.begin(), outputs.end());
      (adopt_if_wrong(start) ? wrong : right) = count;
    }
  }

  Runner& runner_;
  Fault fault_;
  Sampling sampling_;
};

}  // namespace

Fault narrow(Runner& runner, Fault fault, Sampling sampling) {
  return Narrower(runner, std::move(fault), sampling).run();
}

}  // namespace tenun::check
