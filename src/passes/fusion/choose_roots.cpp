#include "passes/fusion/choose_roots.h"

#include <algorithm>
#include <set>

#include "graph/attention.h"
#include "graph/routines.h"
#include "passes/graph/node_kinds.h"
#include "schedule/cost/cost_model.h"
#include "schedule/nest/expansion.h"
#include "schedule/nest/lower.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

constexpr int64_t kMaxCost = 400;
constexpr int kMaxDepth = 48;
constexpr int64_t kManyReads = 16;

struct Demand {
  int64_t readers = 0;    ///< Counted through views and pads.
  bool repeated = false;  ///< Some reader comes back to each element again and again.
  bool reread = false;    ///< Not all of those are matmuls that copy each element once, for a block of their results.
  bool streamed = false;  ///< A contraction that is no matmul does so, and makes no copy of its own.
  bool serial = false;    ///< A scatter takes its elements one by one, in the order of memory.
  bool expanded = false;  ///< A matmul would rather compute it than load it. See expansion.h.
  bool stored = false;
};

/// The expression that a reader of the node would take in.
struct Expression {
  int64_t cost = 0;
  int64_t reads = 0;  ///< Of stored values that are as large as the node.
  int depth = 0;
  int64_t arrays = 0;        ///< At most.
  bool sole_reader = false;  ///< Of some contraction, which need not be stored if this expression is.
};

/// Whether the node gives its operand's values or bits again, so that it is never better to store it than the operand.
bool only_moves(const Graph& graph, const Node& node) {
  return node.op == Op::View || node.op == Op::Pad || node.op == Op::Bitcast || widens(graph, node);
}

/// Whether the operand is as large as attention's scores. It is computed again for each result, rather than stored.
bool modifies_scores(const Node& node, size_t operand) {
  return attention::is_attention(node) && (operand == attention::kBias || operand == attention::kDropout);
}

/// Whether the node is a view that shows each element of its source about twice. It counts as two readers.
bool doubles(const Graph& graph, const Node& node) {
  if (node.op != Op::View) return false;
  const int64_t available = graph[node.operands[0]].elements().estimate();
  return node.elements().estimate() >= 2 * available && node.elements().estimate() < 3 * available;
}

bool rereads(const Graph& graph, const Node& node, size_t operand) {
  if (doubles(graph, node)) return false;
  if (routine::is_routine(node)) return false;
  if (node.op == Op::Composite) return !modifies_scores(node, operand);
  if (node.op == Op::Sort) return node.get<Sorting>().method == Sorting::Method::Merge;
  const int64_t available = graph[node.operands[operand]].elements().estimate();
  if (node.op == Op::Contract) return element_count(index_extents(node)).estimate() >= 2 * available;
  return (node.op == Op::View || (node.op == Op::Gather && operand == 0)) &&
         node.elements().estimate() >= 2 * available;
}

bool copies_once(const Graph& graph, const Node& node, size_t operand) {
  return is_blocked_matmul(graph, node) && std::ranges::none_of(node.get<Contraction>().maps[operand], is_window);
}

bool runs_along_memory(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!is_serial_scatter(node)) return false;
  const Node& domain = graph[domain_of(graph, id)];
  const auto inner = std::ranges::find(domain.layout, node.get<Indexing>().axis) + 1;
  return std::all_of(inner, domain.layout.end(), [&](int dim) { return is_identical(domain.shape()[dim], 1); });
}

std::vector<Demand> demands_of(const Graph& graph, const Target& target) {
  std::vector<Demand> demands(graph.size());
  for (const NodeId output : graph.outputs) demands[output].stored = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const Demand own = demands[id];
    const bool passes_on = only_moves(graph, node) && !own.stored;
    const int64_t readers = (passes_on ? own.readers : 1) * (doubles(graph, node) ? 2 : 1);
    for (size_t position = 0; position < node.operands.size(); ++position) {
      const NodeId operand = node.operands[position];
      Demand& demand = demands[operand];
      const bool first_mention =
          std::ranges::find(node.operands, operand) == node.operands.begin() + static_cast<int64_t>(position);
      if (first_mention && !modifies_scores(node, position)) demand.readers += readers;
      demand.repeated = demand.repeated || rereads(graph, node, position) || (passes_on && own.repeated);
      demand.reread = demand.reread || (rereads(graph, node, position) && !copies_once(graph, node, position)) ||
                      (passes_on && own.reread);
      demand.serial = demand.serial || runs_along_memory(graph, id) || (passes_on && own.serial);
      demand.streamed = demand.streamed || (node.op == Op::Contract && !is_blocked_matmul(graph, node) &&
                                            element_count(index_extents(node)).estimate() >=
                                                kManyReads * graph[operand].elements().estimate());
    }
    if (expands_factor(graph, node, target)) demands[node.operands[matmul_shape(node)->column_operand]].expanded = true;
    if (writes_into_base(node) && graph[node.operands[0]].op != Op::Blank) demands[node.operands[0]].stored = true;
  }
  return demands;
}

/// Whether a view joins dimensions that its source keeps apart in memory, so that finding an element takes a division.
bool scrambles(const Node& view, const Node& source) {
  const auto& [strides, offset] = view.get<Placement>();
  const Position position =
      unflatten(flatten(variables(view.shape()), strides) + offset, source.shape(), row_major(source.rank()));
  const Index address = flatten(position, strides_of(source.shape(), source.layout));
  return std::ranges::any_of(address.summands(),
                             [](const Index::Summand& term) { return term.atom.dividend != nullptr; });
}

bool worth_storing(const Graph& graph, const Node& node, const Demand& demand, const Expression& expression,
                   const Target& target) {
  if (expression.cost > kMaxCost || expression.depth > kMaxDepth) return true;
  if (node.op == Op::View) {
    const Node& source = graph[node.operands[0]];
    return demand.streamed && node.elements().estimate() <= source.elements().estimate() && scrambles(node, source);
  }
  if (only_moves(graph, node) || node.operands.empty() || (demand.expanded && demand.readers == 1)) return false;
  const CostModel costs(target);
  // A CPU computes it in vectors only if it is stored.
  if (demand.serial && !target.is_gpu() && expression.cost > costs.rates.recompute_instructions) return true;
  // A CPU's matmul can apply a little arithmetic as it copies, unless that could be another one's epilogue.
  const bool rides_along = !target.is_gpu() && !demand.reread && !expression.sole_reader && expression.reads <= 1 &&
                           expression.cost <= costs.rates.recompute_instructions;
  if (demand.repeated && node.elements().estimate() > 1 && !rides_along) return true;
  return demand.readers > 1 && (expression.sole_reader || expression.cost > costs.rates.recompute_instructions ||
                                expression.reads > costs.rates.recompute_loads);
}

/// Whether an update's small part is computed from other places of its base, as a border is in `x[0] = x[-2]`. Unless
/// the part is stored first, the whole base has to be copied.
bool reads_own_base(const Graph& graph, const Node& update, const std::vector<bool>& is_root) {
  constexpr int64_t kMinShrinkage = 4;
  const NodeId base = update.operands[0];
  const NodeId part = update.operands[1];
  if (kMinShrinkage * graph[part].elements().estimate() > update.elements().estimate()) return false;
  const Placement& written = update.get<Placement>();
  std::set<NodeId> seen;
  for (std::vector<NodeId> waiting = {part}; !waiting.empty();) {
    const NodeId id = waiting.back();
    waiting.pop_back();
    if (is_root[id] || !seen.insert(id).second) continue;
    const Node& node = graph[id];
    if (node.op == Op::View && node.operands[0] == base) {
      const Placement& read = node.get<Placement>();
      const bool is_in_step =
          is_identical(read.offset, written.offset) && std::ranges::equal(read.strides, written.strides, is_identical);
      if (!is_in_step) return true;
    }
    waiting.insert(waiting.end(), node.operands.begin(), node.operands.end());
  }
  return false;
}

}  // namespace

std::vector<bool> choose_roots(const Graph& graph, const Target& target, Optimizations enabled) {
  // A root has up to three operands, and a result.
  const int64_t max_arrays = (target.max_arguments - 1) / 3;
  const CostModel costs(target);
  const std::vector<Demand> demands = demands_of(graph, target);
  std::vector<bool> is_root(graph.size());
  std::vector<Expression> expressions(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const Demand& demand = demands[id];
    Expression expression{node.op == Op::Gather ? costs.rates.recompute_instructions : info(node.op).cost};
    for (const NodeId operand : std::set(node.operands.begin(), node.operands.end())) {
      const Expression& inner = expressions[operand];
      const bool as_large = 2 * graph[operand].elements().estimate() > node.elements().estimate();
      expression.cost += inner.cost;
      expression.arrays += inner.arrays;
      expression.reads += as_large ? inner.reads : 0;
      expression.depth = std::max(expression.depth, inner.depth + 1);
      expression.sole_reader = expression.sole_reader || (inner.sole_reader && as_large);
    }
    if (node.op == Op::Update && reads_own_base(graph, node, is_root)) is_root[node.operands[1]] = true;
    if (node.op != Op::Input) {
      const bool is_kept_apart = is_elementwise(node.op) && !enabled.has(Optimization::InlineElementwise);
      is_root[id] = is_kept_apart || demand.stored || info(node.op).op_class == OpClass::Anchor ||
                    expression.arrays > max_arrays || worth_storing(graph, node, demand, expression, target);
    }
    if (is_root[id] || node.op == Op::Input)
      expression = {.reads = 1, .arrays = 1, .sole_reader = node.op == Op::Contract};
    if (node.op == Op::Parameter) expression.arrays = 1;
    if (demand.readers > 1 || demand.stored) expression.sole_reader = false;
    expressions[id] = expression;
  }
  return is_root;
}

}  // namespace tenun
