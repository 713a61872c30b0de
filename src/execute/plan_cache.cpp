#include "execute/plan_cache.h"

#include <algorithm>
#include <utility>

#include "execute/annotation.h"
#include "execute/loop_executable.h"
#include "execute/stats.h"
#include "platform/text.h"

namespace tenun {
namespace {

constexpr size_t kMaxPlans = 1024;
constexpr int64_t kMaxNodes = int64_t{1} << 20;

/// As `remove_dead_nodes`, but into the memory of an earlier result. Where only sizes are new, it allocates no node.
void copy_live_nodes(const Graph& graph, Graph& copy) {
  const std::vector<bool> live = live_nodes(graph);
  copy.nodes.resize(std::count(live.begin(), live.end(), true));
  std::vector<NodeId> renamed(graph.size());
  NodeId count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    copy.nodes[count] = graph[id];
    for (NodeId& operand : copy.nodes[count].operands) operand = renamed[operand];
    renamed[id] = count++;
  }
  copy.outputs.clear();
  for (const NodeId output : graph.outputs) copy.outputs.push_back(renamed[output]);
}

Digest annotated_key(const Graph& graph, const Digest& graph_key) {
  std::string names = text("annotated {}", graph_key);
  for (const Node& node : graph.nodes) names += text(" {}", node.operation == nullptr ? "" : node.operation);
  return digest(names);
}

}  // namespace

std::shared_ptr<Executable> PlanCache::get(const Graph& graph, const Digest& graph_key, int preconditions) {
  const Digest wanted = is_annotating() ? annotated_key(graph, graph_key) : graph_key;
  auto found = plans_.find(wanted);
  if (found == plans_.end()) {
    const CompilingScope scope;
    make_room();
    // A loop's executable may call this again, so the memory is taken out while it is in use.
    Graph live = std::exchange(spare_graph_, {});
    copy_live_nodes(graph, live);
    std::unique_ptr<Executable> executable;
    annotate("compile", [&] {
      executable = has_loops(live)
                       ? make_loop_executable(*this, backend_, backend_.rewrite_across_loops(live), preconditions)
                       : backend_.compile_with_preconditions(live, preconditions);
    });
    found = plans_.emplace(wanted, Plan{std::move(executable), live.size()}).first;
    nodes_ += live.size();
    spare_graph_ = std::move(live);
  }
  found->second.last_use = ++uses_;
  return found->second.executable;
}

Digest PlanCache::key(const Graph& graph, int preconditions) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> renamed(graph.size());
  NodeId count = 0;
  words_.assign({std::ssize(graph.outputs), preconditions});
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    renamed[id] = count++;
    append_words(graph[id], words_);
    for (const NodeId operand : graph[id].operands) words_.push_back(renamed[operand]);
  }
  for (const NodeId output : graph.outputs) words_.push_back(renamed[output]);
  return digest(std::as_bytes(std::span(words_)));
}

void PlanCache::make_room() {
  while (plans_.size() >= kMaxPlans || nodes_ > kMaxNodes) {
    const auto oldest = std::ranges::min_element(plans_, {}, [](const auto& entry) { return entry.second.last_use; });
    nodes_ -= oldest->second.nodes;
    plans_.erase(oldest);
  }
}

}  // namespace tenun
