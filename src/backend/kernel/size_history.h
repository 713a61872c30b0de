#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "platform/hash.h"

namespace tenun {

/// A graph as its structure, and the numbers that may differ between graphs of that structure: most sizes, and the bits
/// of constants, which a mean or a range takes from sizes.
struct GraphNumbers {
  enum class Kind : uint8_t { Extent, Offset, Constant };

  explicit GraphNumbers(const Graph& graph);
  /// Whether a size is among the numbers. Extents of 0 and 1 are structure. So is a size too large to compute with,
  /// which the stride of a dimension of size 1 may be.
  static bool lists(Size size, bool is_extent) {
    constexpr int64_t kMaxSize = int64_t{1} << 40;
    const int64_t least = is_extent ? 2 : -kMaxSize;
    return least <= size && size <= kMaxSize;
  }

  Digest structure;
  std::vector<int64_t> numbers;  ///< Node by node: its sizes, and then its bits.
  std::vector<Kind> kinds;
};

/// The numbers of the latest graphs of one structure. Numbers that have always been equal share a series.
class SizeHistory {
 public:
  struct Series {
    std::vector<int64_t> values;                           ///< Oldest first.
    GraphNumbers::Kind kind = GraphNumbers::Kind::Offset;  ///< Extent, if any of its numbers is one.

    bool varies() const;
  };

  /// Takes the result of `serialize`. Anything that does not fit the graph gives an empty history.
  static SizeHistory parse(std::string_view bytes, const GraphNumbers& graph);
  std::string serialize() const;

  /// Does nothing if the graph is there already.
  void add(const GraphNumbers& graph);
  size_t graph_count() const { return series_.empty() ? 0 : series_[0].values.size(); }
  const std::vector<Series>& series() const { return series_; }
  /// By number.
  const std::vector<int>& series_of() const { return series_of_; }

 private:
  bool holds(const GraphNumbers& graph) const;

  std::vector<Series> series_;
  std::vector<int> series_of_;
};

}  // namespace tenun
