#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// Nodes that one kernel computes. A root is a node that has a place in some group; every other node is folded into
/// the roots that read it.
struct Group {
  /// Roots, in order, whose domains have the same number of elements. Each reads the earlier ones only at its own place
  /// in memory order. Contractions have equal reduced extents and read no member. The results of a composite
  /// have a group to themselves instead, and all are stored.
  std::vector<NodeId> members;
  /// The members that go to memory.
  std::vector<NodeId> stored;
};

/// The node over whose elements a root's kernel runs: the values of an update or a scatter, else the root itself.
NodeId domain_of(const Graph& graph, NodeId root);

/// Whether the node is computed by writing into its first operand.
inline bool writes_into_base(const Node& node) { return node.op == Op::Update || node.op == Op::Scatter; }

/// Whether the node is a scatter that must take its values in order.
inline bool is_serial_scatter(const Node& node) { return node.op == Op::Scatter && !node.get<Indexing>().is_unique; }

inline bool is_masked_pack(const Node& node) { return node.op == Op::Pack && node.operands.size() == 2; }

struct Lowered {
  Nest nest;
  std::vector<NodeId> arrays;  ///< The node that each array of the nest holds.
  Index element;               ///< The place of a point of the nest in the domain's memory order.
};

/// Writes out a group as loops over its domain, in that domain's layout. The base of an update or a scatter is taken to
/// be in the result's array already.
/// Needs: layouts chosen, no empty value but the members, and equal reduced extents in the contractions that are no
/// roots.
Lowered lower(const Graph& graph, const std::vector<bool>& is_root, const Group& group);

}  // namespace tenun
