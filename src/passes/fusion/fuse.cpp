#include "passes/fusion/fuse.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/attention.h"
#include "graph/routines.h"
#include "passes/graph/node_kinds.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

/// Bounds a kernel's size, and with it the time to compile it and the streams of memory that it walks at once.
constexpr size_t kMaxTerms = 160;
/// A formula over large arrays may grow further, since each cut sends what crosses it through memory.
constexpr size_t kMaxFormulaTerms = 640;
constexpr int64_t kLargeArray = int64_t{1} << 18;

class Fuser {
 public:
  Fuser(const Graph& graph, const std::vector<bool>& is_root, const Target& target, Optimizations enabled)
      : graph_(graph),
        is_root_(is_root),
        target_(target),
        may_join_(enabled.has(Optimization::Fuse)),
        group_of_(graph.size(), -1),
        needed_(graph.size()) {}

  std::vector<Group> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (is_root_[id] && graph_[id].elements() > 0) place(id);
    }
    for (const NodeId output : graph_.outputs) needed_[output] = true;
    for (Group& group : groups_) {
      std::ranges::copy_if(group.members, std::back_inserter(group.stored),
                           [&](NodeId id) { return needed_[id] || writes_into_base(graph_[id]); });
    }
    // A root goes unread where every read of it is out of bounds.
    std::erase_if(groups_, [](const Group& group) { return group.stored.empty(); });
    return std::move(groups_);
  }

 private:
  /// Of a kernel, at most.
  struct KernelSize {
    size_t terms = 0;
    int64_t arrays = 0;
    bool has_nested_reduction = false;
  };

  /// A way to read a node. The index is absent for a read element for element.
  struct Read {
    NodeId node;
    std::optional<Index> index;

    auto operator<=>(const Read&) const = default;
  };

  std::vector<Read> reads_of(NodeId id, const Lowered& alone) const {
    const Size elements = graph_[domain_of(graph_, id)].elements();
    std::vector<Read> reads;
    for (const Term& term : alone.nest.terms) {
      if (term.kind != Term::Kind::Load || alone.arrays[term.source] == id) continue;
      const NodeId source = alone.arrays[term.source];
      const bool aligned = term.index == alone.element && term.bounds.empty() &&
                           is_identical(graph_[source].elements(), elements) && !reduces(graph_[id]);
      reads.push_back({source, aligned ? std::nullopt : std::optional(term.index)});
    }
    // A base counts as read out of step, since it must be whole before the first write.
    if (writes_into_base(graph_[id])) reads.push_back({graph_[id].operands[0], Index()});
    return reads;
  }

  /// Whether the group reads an update's base at other places than it writes, so that the base would have to be copied.
  bool reads_base_elsewhere(int group, const Node& update, const Nest& alone) const {
    return std::ranges::any_of(reads_[group], [&](const Read& read) {
      return read.node == update.operands[0] && read.index && *read.index != alone.stores[0].index;
    });
  }

  bool can_join(NodeId id, const std::vector<Read>& reads, const Nest& alone, int group) const {
    const Node& node = graph_[id];
    const NodeId first = groups_[group].members[0];
    const Node& leader = graph_[first];
    if (node.op == Op::Composite || leader.op == Op::Composite) return false;
    if (node.op == Op::Sort || leader.op == Op::Sort) return false;
    if (node.op == Op::Scan || node.op == Op::Scatter || leader.op == Op::Scatter) return false;
    if (node.op == Op::Update && reads_base_elsewhere(group, node, alone)) return false;
    const auto is_of_group = [&](const Read& read) { return group_of_[read.node] == group; };
    const bool continues_formula = is_elementwise(node.op) && is_elementwise(leader.op) &&
                                   node.elements().estimate() >= kLargeArray && std::ranges::any_of(reads, is_of_group);
    if (sizes_[group].terms + alone.terms.size() > (continues_formula ? kMaxFormulaTerms : kMaxTerms)) return false;
    if (sizes_[group].arrays + std::ssize(alone.arrays) > target_.max_arguments) return false;
    if (!is_identical(graph_[domain_of(graph_, id)].elements(), graph_[domain_of(graph_, first)].elements()))
      return false;
    if (reduces(node) &&
        (!reduces(leader) || alone.has_nested_reduction() || sizes_[group].has_nested_reduction ||
         is_blocked_matmul(graph_, node) || is_blocked_matmul(graph_, leader) ||
         !std::ranges::equal(node.get<Contraction>().reduced, leader.get<Contraction>().reduced, is_identical))) {
      return false;
    }
    return std::ranges::all_of(reads, [&](const Read& read) {
      if (group_of_[read.node] != group) return group_of_[read.node] < group;
      return !read.index && !writes_into_base(graph_[read.node]);
    });
  }

  /// One kernel for all of attention's gradients multiplies five matrices, where two kernels multiply seven. But it has
  /// only a task for each head.
  bool is_one_backward_kernel_faster(const Node& node) const {
    const Shape& keys = graph_[node.operands[attention::kKey]].shape();
    const int64_t heads = element_count({keys.begin(), keys.end() - 2}).estimate();
    return 5 * round_up(heads, target_.threads) <= 7 * heads;
  }

  /// Whether two nodes are results of one composite that one kernel should compute.
  bool share_a_kernel(const Node& node, const Node& other) const {
    if (routine::is_routine(node)) return routine::is_routine(other) && routine::are_siblings(node, other);
    if (!attention::is_attention(other) || !attention::are_siblings(node, other)) return false;
    if (!attention::is_gradient(node)) return true;
    const auto is_of_query = [](const Node& each) { return each.get<Composite>().result == attention::kQueryGradient; };
    return !target_.is_gpu() && (is_of_query(node) == is_of_query(other) || is_one_backward_kernel_faster(node));
  }

  void place_composite(NodeId id) {
    const auto is_shared = [&](const Group& group) { return share_a_kernel(graph_[id], graph_[group.members[0]]); };
    group_of_[id] = static_cast<int>(std::ranges::find_if(groups_, is_shared) - groups_.begin());
    if (group_of_[id] == std::ssize(groups_)) {
      groups_.emplace_back();
      sizes_.emplace_back();
      reads_.emplace_back();
    }
    groups_[group_of_[id]].members.push_back(id);
    for (const NodeId array : lower(graph_, is_root_, {{id}, {id}}).arrays) needed_[array] = true;
  }

  void place(NodeId id) {
    if (graph_[id].op == Op::Composite) return place_composite(id);
    const Lowered alone = lower(graph_, is_root_, {{id}, {id}});
    const std::vector<Read> reads = reads_of(id, alone);

    std::vector<int> candidates = {-1};
    int64_t largest = 0;
    for (const Read& read : reads) {
      candidates[0] = std::max(candidates[0], group_of_[read.node]);
      largest = std::max(largest, graph_[read.node].elements().estimate());
    }
    std::vector<Read> worth_sharing;
    std::ranges::copy_if(reads, std::back_inserter(worth_sharing), [&](const Read& read) {
      if (graph_[read.node].op == Op::Parameter) return false;
      return reduces(graph_[id]) ? graph_[read.node].elements().estimate() == largest : !read.index;
    });
    for (const Read& read : worth_sharing) {
      if (const auto reader = last_reader_.find(read); reader != last_reader_.end())
        candidates.push_back(reader->second);
    }
    const auto joined = std::ranges::find_if(
        candidates, [&](int group) { return may_join_ && group >= 0 && can_join(id, reads, alone.nest, group); });
    const int group = joined == candidates.end() ? static_cast<int>(groups_.size()) : *joined;
    if (joined == candidates.end()) {
      groups_.emplace_back();
      sizes_.push_back({.has_nested_reduction = alone.nest.has_nested_reduction()});
      reads_.emplace_back();
    }
    reads_[group].insert(reads_[group].end(), reads.begin(), reads.end());
    groups_[group].members.push_back(id);
    sizes_[group].terms += alone.nest.terms.size();
    sizes_[group].arrays += std::ssize(alone.arrays);
    group_of_[id] = group;
    for (const Read& read : worth_sharing) last_reader_[read] = group;
    for (const Read& read : reads) {
      if (group_of_[read.node] != group) needed_[read.node] = true;
    }
  }

  const Graph& graph_;
  const std::vector<bool>& is_root_;
  const Target& target_;
  bool may_join_;
  std::vector<Group> groups_;
  std::vector<KernelSize> sizes_;         ///< By group.
  std::vector<std::vector<Read>> reads_;  ///< By group.
  std::vector<int> group_of_;
  std::vector<bool> needed_;  ///< Outside its own group.
  std::map<Read, int> last_reader_;
};

}  // namespace

std::vector<Group> fuse(const Graph& graph, const std::vector<bool>& is_root, const Target& target,
                        Optimizations enabled) {
  return Fuser(graph, is_root, target, enabled).run();
}

}  // namespace tenun
