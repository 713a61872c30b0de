#pragma once

#include <map>

#include "check/estimate.h"
#include "check/host_value.h"
#include "check/reads.h"

namespace tenun::check {

struct Element {
  NodeId node = 0;
  int64_t number = 0;  ///< In row-major order.
};

/// By node, the values that a device has computed or been given.
using KnownValues = std::vector<std::optional<HostValue>>;

/// The operand from which a node only picks elements, unchanged or widened from a half type. Otherwise the node itself.
NodeId picked_from(const Graph& graph, NodeId id);

/// Computes single elements on the host, with no pass and no kernel, going back through a graph as far as values that
/// are known. Since it starts from the device's own operands, errors do not pile up from layer to layer.
/// Needs: what a contraction, a scan, a scatter or a sort reads is known or has no operands, but for `picked_from`.
class Oracle {
 public:
  Oracle(const Graph& graph, std::span<const uint64_t> parameters, const KnownValues& known)
      : graph_(graph), parameters_(parameters), known_(known) {}

  /// What the element should be, given its operands. The range is as narrow as `result` lets it be.
  Estimate expect(Element element, Scalar result);

  /// The element itself, as near as is known.
  Estimate value(Element element);
  /// The elements whose values go into it.
  std::vector<Element> sources(Element element);

  /// The element that a scatter or an update writes its `number`th value to, if any.
  std::optional<int64_t> written_by(NodeId id, int64_t number);

 private:
  /// A contraction's terms, and its operands where strides can read them.
  struct Product {
    Terms terms;
    KnownValues operands;
    std::optional<bool> has_finite_operands = std::nullopt;
  };

  Estimate compute(Element element);
  Estimate elementwise(Element element);
  Estimate aggregate(Element element);
  Estimate sort(Element element);
  std::pair<Total, bool> contract(Element element);
  /// Where a view, a pad, a gather or an update finds the element, unless it is a fill.
  std::optional<Element> moved_from(Element element);
  std::optional<int64_t> indexed(const Node& node, int64_t number);
  Element operand_of(Element element, size_t position) const;

  Product& product(NodeId id);
  Terms terms_of(NodeId id, const KnownValues& operands) const;
  std::optional<HostValue> strided(NodeId id) const;
  bool is_all_finite(NodeId id);

  const Graph& graph_;
  std::span<const uint64_t> parameters_;
  const KnownValues& known_;
  std::map<NodeId, Product> products_;
  std::map<std::pair<NodeId, int64_t>, std::vector<int64_t>> sorted_rows_;
};

}  // namespace tenun::check
