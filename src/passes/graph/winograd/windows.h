#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernel/target.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun::f43 {

/// A dimension that a product's row operand is read along at `position + direction * tap + offset`. Of these two
/// indices, one is reduced, and is all that one dimension of the column operand depends on.
struct Window {
  int position = 0;
  int tap = 0;
  int64_t direction = 1;
  int data_dim = 0;
  int other_dim = 0;
  bool sums_taps = true;  ///< Otherwise it sums the positions, as the filter's gradient does.
};

/// A convolution or one of its gradients, as a product whose row operand, the data, is read through windows.
struct Convolution {
  Node node;
  MatmulShape product;
  std::vector<Window> windows;  ///< One, or two of one kind, outermost in memory first.
  int channel = -1;             ///< If taps are summed, the reduced index of the input channels.

  int data_operand() const { return 1 - product.column_operand; }
  int other_operand() const { return product.column_operand; }
};

/// The node with its best windows, if the guards can measure it and the savings pay for them and for the transforms.
std::optional<Convolution> worth_transforming(const Graph& graph, const Node& node, const Target& target);

/// Whether a value is an input that outlives the run, perhaps viewed or cast, so that what is made from it can be kept.
bool is_lasting(const Graph& graph, NodeId id);

}  // namespace tenun::f43
