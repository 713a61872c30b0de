#pragma once

#include <cmath>
#include <vector>

#include "graph/graph.h"

namespace tenun::test {

/// Float inputs and parameters of test graphs are whole numbers up to this size, so that most sums of them are exact.
inline constexpr int kLargestInput = 3;

/// What holds for every element of a value, on any correct device.
struct Bounds {
  double low = -HUGE_VAL;  ///< The range of the finite elements.
  double high = HUGE_VAL;
  double error = 0;            ///< How far two devices may differ. Infinite if they cannot be compared.
  bool whole = false;          ///< Finite elements are integers.
  bool special = false;        ///< There may be a NaN or an infinity.
  bool unsigned_zero = false;  ///< Devices may differ in the sign of a zero.
  int64_t undefined = 0;       ///< The elements of a blank that no update has covered yet.

  double size() const { return std::fmax(-low, high); }
  /// Whether a comparison can tell a wrong element from a rounded one.
  bool is_sharp() const { return error <= 0.05; }
};

/// A node's bounds, given those of all the nodes before it.
Bounds bounds_of(const Graph& graph, const Node& node, const std::vector<Bounds>& earlier);
std::vector<Bounds> bounds_of(const Graph& graph);

}  // namespace tenun::test
