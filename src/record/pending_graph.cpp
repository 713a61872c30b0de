#include "record/pending_graph.h"

#include <algorithm>

#include "platform/prefetch.h"

namespace tenun {
namespace {

// Each overload binds all fields of its type, so that a new one cannot be overlooked.

bool same(const Sizes& a, const Sizes& b) {
  return std::ranges::equal(a, b, [](Size first, Size second) { return is_identical(first, second); });
}

bool same(std::monostate /*a*/, std::monostate /*b*/) { return true; }
bool same(const Scalar& a, const Scalar& b) { return a == b; }

/// Donation is decided at the cut.
bool same(const Slot& a, const Slot& b) {
  const auto& [slot, donated] = a;
  return slot == b.slot;
}

bool same(const Placement& a, const Placement& b) {
  const auto& [strides, offset] = a;
  return is_identical(offset, b.offset) && same(strides, b.strides);
}

bool same(const Padding& a, const Padding& b) {
  const auto& [before, fill] = a;
  return fill == b.fill && same(before, b.before);
}

bool same(const Indexing& a, const Indexing& b) {
  const auto& [axis, aggregate, is_unique] = a;
  return axis == b.axis && aggregate == b.aggregate && is_unique == b.is_unique;
}

bool same(const Affine& a, const Affine& b) {
  const auto& [coefficients, offset] = a;
  return is_identical(offset, b.offset) && same(coefficients, b.coefficients);
}

template <typename T>
bool same(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(a, b, [](const T& first, const T& second) { return same(first, second); });
}

bool same(const Contraction& a, const Contraction& b) {
  const auto& [aggregate, reduced, maps, allows_tf32] = a;
  return aggregate == b.aggregate && same(reduced, b.reduced) && same(maps, b.maps) && allows_tf32 == b.allows_tf32;
}

bool same(const Sorting& a, const Sorting& b) {
  const auto& [descending, method] = a;
  return descending == b.descending && method == b.method;
}

bool same(const Composite& a, const Composite& b) {
  const auto& [function, result, options] = a;
  return function == b.function && result == b.result && options == b.options;
}

/// The nodes of one loop are told by their common body, so an equal body from an earlier graph will not do.
bool same(const Loop& /*a*/, const Loop& /*b*/) { return false; }

bool same_attributes(const Attributes& a, const Attributes& b) {
  const auto is_in_b = [&]<typename T>(const T& own) { return same(own, std::get<T>(b)); };
  return a.index() == b.index() && std::visit(is_in_b, a);
}

}  // namespace

NodeId PendingGraph::add(const Node& node, std::span<const NodeId> operands) {
  return overwrite(node.op, node.type, operands, node.attributes, node.layout);
}

NodeId PendingGraph::add_input(const ValueType& type, const Layout& layout, int slot) {
  return overwrite(Op::Input, type, {}, Slot{slot}, layout);
}

NodeId PendingGraph::overwrite(Op op, const ValueType& type, std::span<const NodeId> operands,
                               const Attributes& attributes, const Layout& layout) {
  if (size_ == graph_.size()) {
    key_.reset();
    graph_.nodes.emplace_back();
  }
  prefetch_following();
  auto& [old_op, old_type, old_operands, old_attributes, old_layout, unnamed] = graph_.nodes[size_];
  const bool repeats = op == old_op && type.dtype == old_type.dtype && same(type.shape, old_type.shape) &&
                       std::ranges::equal(operands, old_operands) && layout == old_layout &&
                       same_attributes(attributes, old_attributes);
  if (!repeats) {
    key_.reset();
    old_op = op;
    old_type = type;
    old_operands.assign(operands.begin(), operands.end());
    old_attributes = attributes;
    old_layout = layout;
  }
  return size_++;
}

void PendingGraph::prefetch_following() const {
  constexpr NodeId kNear = 3;
  constexpr NodeId kFar = 2 * kNear;
  if (size_ + kFar >= graph_.size()) return;
  prefetch(&graph_[size_ + kFar]);
  const Node& near = graph_[size_ + kNear];
  if (!near.operands.empty()) prefetch(near.operands.data());
  if (!near.layout.empty()) prefetch(near.layout.data());
}

void PendingGraph::set_donated(NodeId input, bool donated) {
  Slot& slot = std::get<Slot>(graph_.nodes[input].attributes);
  if (slot.donated != donated) key_.reset();
  slot.donated = donated;
}

const Graph& PendingGraph::graph() {
  if (size_ < graph_.size()) {
    key_.reset();
    graph_.nodes.resize(size_);
  }
  return graph_;
}

Digest PendingGraph::key(PlanCache& plans, int preconditions) {
  const Graph& whole = graph();
  if (key_ && key_->preconditions == preconditions && key_->outputs == whole.outputs) return key_->digest;
  return key_.emplace(Key{whole.outputs, preconditions, plans.key(whole, preconditions)}).digest;
}

void PendingGraph::restart() {
  size_ = 0;
  graph_.outputs.clear();
}

}  // namespace tenun
