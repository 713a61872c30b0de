#include "passes/memory/plan_memory.h"

#include <algorithm>
#include <optional>

#include "passes/memory/arena.h"
#include "passes/memory/arguments.h"
#include "passes/memory/name_operations.h"
#include "passes/memory/size_table.h"
#include "schedule/nest/runtime_sizes.h"

namespace tenun {
namespace {

using Kind = Plan::Allocation::Kind;
using kernel::Space;

/// Whether every load of the array is of the element that the store is about to write.
bool reads_in_step(const Nest& nest, int array, const Store& store) {
  const std::vector<TermId> reduced = nest.needed_by(nest.all_factors());
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind != Term::Kind::Load || term.source != array) continue;
    if (term.index != store.index || std::ranges::count(reduced, id) > 0) return false;
  }
  return nest.axes_with(Role::Serial).empty();
}

Nest copy_nest(const Node& node) {
  const Index element = Index::variable(0, node.elements());
  return {{{node.elements()}},
          {{Space::Input, node.dtype()}, {Space::Output, node.dtype()}},
          {{.kind = Term::Kind::Load, .dtype = node.dtype(), .index = element}},
          {},
          {{1, element, 0}}};
}

class MemoryPlanner {
 public:
  MemoryPlanner(const Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        home_(graph.size(), -1),
        last_read_(graph.size(), -1),
        is_output_(graph.size()) {
    for (const NodeId output : graph.outputs) is_output_[output] = true;
    const int parameters = allocate(Kind::Parameters, 0);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op == Op::Parameter) home_[id] = parameters;
      if (graph[id].op == Op::Input)
        home_[id] = allocate(Kind::Input, graph[id].type.bytes(), graph[id].get<Slot>().slot);
    }
  }

  Plan run(const std::vector<bool>& is_root, const std::vector<Group>& groups, int preconditions) && {
    const auto checks = std::span(graph_.outputs).last(preconditions);
    std::vector<Lowered> lowered;
    for (const Group& group : groups) {
      const int number = static_cast<int>(lowered.size());
      for (const NodeId id : lowered.emplace_back(lower(graph_, is_root, group)).arrays) last_read_[id] = number;
      for (const NodeId id : group.stored) {
        if (writes_into_base(graph_[id])) last_read_[graph_[id].operands[0]] = number;
        if (std::ranges::count(checks, id) > 0) last_precondition_ = number;
      }
    }
    for (group_ = 0; group_ < std::ssize(lowered); ++group_) add_step(std::move(lowered[group_]));
    for (const NodeId output : graph_.outputs) {
      if (home_[output] < 0) home_[output] = allocate(Kind::Result, 0);
      Plan::Allocation& allocation = plan_.allocations[home_[output]];
      if (allocation.kind == Kind::Temporary) allocation.kind = Kind::Result;
      plan_.outputs.push_back({home_[output], graph_[output].layout});
    }
    for (const NodeId check : checks) plan_.preconditions.push_back(home_[check]);
    std::ranges::stable_partition(plan_.steps, [&](const Plan::Step& step) { return plan_.is_preparing(step); });
    add_size_table(plan_, target_);
    if (!plan_.has_symbolic_bytes()) plan_.arena_bytes = lay_out_arenas(plan_.allocations, plan_.steps, target_);
    return std::move(plan_);
  }

 private:
  int allocate(Kind kind, Size bytes, size_t place = 0) {
    plan_.allocations.push_back({kind, bytes, place});
    return static_cast<int>(plan_.allocations.size()) - 1;
  }

  bool outlives_plan(NodeId id) const { return graph_[id].op == Op::Input && !graph_[id].get<Slot>().donated; }

  bool ends_here(NodeId id) const {
    const Kind kind = plan_.allocations[home_[id]].kind;
    return last_read_[id] == group_ && !is_output_[id] && !outlives_plan(id) &&
           ((kind == Kind::Input && group_ > last_precondition_) || kind == Kind::Temporary);
  }

  /// Gives a store the memory of `source` if that is safe.
  bool overwrite(Lowered& step, const Store& store, NodeId source, bool is_base) {
    const NodeId id = step.arrays[store.array];
    const bool same_size =
        graph_[source].dtype() == graph_[id].dtype() && is_identical(graph_[source].elements(), graph_[id].elements());
    const auto taken = [&](const Store& other) { return home_[step.arrays[other.array]] == home_[source]; };
    const auto also_a_base = [&](const Store& other) {
      const Node& node = graph_[step.arrays[other.array]];
      return !is_base && writes_into_base(node) && node.operands[0] == source;
    };
    if (!same_size || !ends_here(source) || std::ranges::any_of(step.nest.stores, taken) ||
        std::ranges::any_of(step.nest.stores, also_a_base)) {
      return false;
    }
    const auto array = static_cast<int>(std::ranges::find(step.arrays, source) - step.arrays.begin());
    if (array < std::ssize(step.arrays) && !reads_in_step(step.nest, array, store)) return false;
    for (Term& term : step.nest.terms) {
      if (term.kind == Term::Kind::Load && term.source == array) term.source = store.array;
    }
    home_[id] = home_[source];
    return true;
  }

  void find_home(Lowered& step, const Store& store) {
    const NodeId id = step.arrays[store.array];
    const Node& node = graph_[id];
    if (writes_into_base(node)) {
      const NodeId base = node.operands[0];
      const bool blank = graph_[base].op == Op::Blank;
      if (!blank && overwrite(step, store, base, true)) return;
      home_[id] = allocate(Kind::Temporary, node.type.bytes());
      if (!blank) plan_.steps.push_back({copy_nest(node), {{home_[base]}, {home_[id]}}});
      return;
    }
    for (size_t array = 0; array < step.arrays.size(); ++array) {
      const NodeId source = step.arrays[array];
      // A masked pack is mostly left untouched, so its memory is in no cache.
      if (step.nest.arrays[array].space != Space::Input || is_masked_pack(graph_[source])) continue;
      if (overwrite(step, store, source, false)) return;
    }
    home_[id] = allocate(Kind::Temporary, node.type.bytes());
  }

  /// The slot of the lasting input from which alone a step packs all its results, directly or by way of kept ones.
  std::optional<size_t> lasting_source(const Lowered& step) const {
    if (has_symbolic_sizes(step.nest)) return std::nullopt;
    std::optional<size_t> slot;
    for (size_t array = 0; array < step.arrays.size(); ++array) {
      const NodeId id = step.arrays[array];
      if (step.nest.arrays[array].space == Space::Output) {
        if (graph_[id].op != Op::Pack) return std::nullopt;
        continue;
      }
      const Plan::Allocation& source = plan_.allocations[home_[id]];
      const bool lasts = outlives_plan(id) || source.kind == Kind::Prepared;
      if (!lasts || slot.value_or(source.place) != source.place) return std::nullopt;
      slot = source.place;
    }
    return slot;
  }

  void add_step(Lowered step) {
    Nest& nest = step.nest;
    const std::optional<size_t> slot = lasting_source(step);
    for (const Store& store : nest.stores) {
      const NodeId id = step.arrays[store.array];
      if (slot) {
        home_[id] = allocate(Kind::Prepared, graph_[id].type.bytes(), *slot);
      } else {
        find_home(step, store);
      }
    }
    if (nest.ordering && nest.ordering->method == Sorting::Method::Radix) {
      const NodeId scratch = step.arrays[nest.ordering->scratch];
      home_[scratch] = allocate(Kind::Temporary, graph_[scratch].type.bytes());
    }
    std::string operations = name_operations(graph_, step);
    simplify_axes(nest);
    std::vector<Plan::Argument> arguments;
    for (int array = 0; array < std::ssize(step.arrays); ++array) {
      const Node& node = graph_[step.arrays[array]];
      const int64_t alignment = target_.is_gpu() ? target_.vector_bytes / size_of(node.dtype()) : 1;
      const int64_t first = rebase(nest, array, node.elements(), alignment);
      const int64_t offset =
          node.op == Op::Parameter ? int64_t{8} * node.get<Slot>().slot : first * size_of(node.dtype());
      arguments.push_back({home_[step.arrays[array]], static_cast<size_t>(offset)});
    }
    plan_.steps.push_back({std::move(nest), std::move(arguments), std::move(operations)});
  }

  const Graph& graph_;
  const Target& target_;
  Plan plan_;
  std::vector<int> home_;       ///< For each node, its allocation.
  std::vector<int> last_read_;  ///< For each node, the last group that needs it.
  std::vector<bool> is_output_;
  int group_ = 0;
  int last_precondition_ = -1;  ///< The last group that stores a precondition.
};

}  // namespace

Plan plan_memory(const Graph& graph, const std::vector<bool>& is_root, const std::vector<Group>& groups,
                 const Target& target, int preconditions) {
  return MemoryPlanner(graph, target).run(is_root, groups, preconditions);
}

}  // namespace tenun
