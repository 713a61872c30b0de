#pragma once

#include <optional>
#include <span>
#include <vector>

#include "execute/plan_cache.h"

namespace tenun {

/// A graph that is built over its forerunner. Each new node is compared with the one that had its place, and only what
/// differs is copied, into memory that is already there. So a loop that repeats its last graph allocates nothing here,
/// and finds its plan without hashing.
class PendingGraph {
 public:
  NodeId size() const { return size_; }
  std::span<const Node> nodes() const { return std::span(graph_.nodes).first(size_); }
  const Node& operator[](NodeId id) const { return graph_[id]; }

  /// The node's own operands are ignored.
  NodeId add(const Node& node, std::span<const NodeId> operands);
  /// Its `Slot::donated` is unspecified until it is set.
  NodeId add_input(const ValueType& type, const Layout& layout, int slot);
  void set_donated(NodeId input, bool donated);
  std::vector<NodeId>& outputs() { return graph_.outputs; }

  /// Drops what is left of the forerunner.
  const Graph& graph();
  /// The same as `plans.key(graph(), preconditions)`.
  Digest key(PlanCache& plans, int preconditions);

  /// Begins the next graph.
  void restart();

 private:
  struct Key {
    std::vector<NodeId> outputs;
    int preconditions = 0;
    Digest digest;
  };

  NodeId overwrite(Op op, const ValueType& type, std::span<const NodeId> operands, const Attributes& attributes,
                   const Layout& layout);
  void prefetch_following() const;

  Graph graph_;  ///< Its nodes from `size_` on are those of the forerunner.
  NodeId size_ = 0;
  std::optional<Key> key_;  ///< The latest one, unless a node has changed since.
};

}  // namespace tenun
