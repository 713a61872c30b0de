#pragma once

#include <functional>
#include <optional>

#include "backend/kernel/size_history.h"
#include "graph/symbol_table.h"

namespace tenun {

/// The sizes of a structure's graphs as polynomials in a few symbols. Frameworks give only numbers, so the polynomials
/// are fitted to a history. A fit may be chance, which costs no more than a new model: `match` checks every number.
class SizeModel {
 public:
  /// What tells one of its graphs from the others.
  struct Values {
    std::vector<int64_t> symbols;
    std::vector<uint64_t> constants;  ///< The bits of those that vary.
  };

  /// `sample` is any graph of the structure.
  SizeModel(Graph sample, const SizeHistory& history);

  /// Nothing unless the graph is one of the model's.
  std::optional<Values> match(const GraphNumbers& graph) const;
  /// The graph with these values.
  Graph exact_graph(const Values& values) const;
  /// The graph for all values, with its symbols in `table`, which is empty. The constants that vary are parameters,
  /// from `first_constant_slot` on.
  Graph symbolic_graph(const Values& present, SymbolTable& table) const;
  int first_constant_slot() const { return first_constant_slot_; }

 private:
  /// A symbol's value is one of the graph's numbers, divided.
  struct Source {
    size_t place = 0;
    int64_t divisor = 1;
  };
  /// A series is a size, or else constant number `constant` of the Values.
  struct Formula {
    Size size;
    std::optional<size_t> constant = std::nullopt;
  };

  /// Copies the sample with other sizes. `add_constant` adds the node for one that varies.
  Graph rebuild(const std::function<Size(Size)>& value_of,
                const std::function<NodeId(Graph&, Node, size_t)>& add_constant) const;

  Graph sample_;
  SymbolTable symbols_;
  std::vector<Source> sources_;
  std::vector<Formula> formulas_;  ///< By series.
  std::vector<int> series_of_;
  size_t constant_count_ = 0;
  int first_constant_slot_ = 0;
};

}  // namespace tenun
