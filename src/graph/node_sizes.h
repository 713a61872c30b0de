#pragma once

#include <functional>

#include "graph/graph.h"

namespace tenun {

/// Calls `visit(size, is_extent)` for each size of a node, const or not, in a fixed order.
void for_each_size(auto& node, const auto& visit) {
  const auto each = [&](auto& sizes, bool are_extents) {
    for (auto& size : sizes) visit(size, are_extents);
  };
  each(node.type.shape, true);
  if (auto* placement = std::get_if<Placement>(&node.attributes)) {
    each(placement->strides, false);
    visit(placement->offset, false);
  } else if (auto* padding = std::get_if<Padding>(&node.attributes)) {
    each(padding->before, false);
  } else if (auto* contraction = std::get_if<Contraction>(&node.attributes)) {
    each(contraction->reduced, true);
    for (auto& map : contraction->maps) {
      for (auto& affine : map) {
        each(affine.coefficients, false);
        visit(affine.offset, false);
      }
    }
  } else if (auto* loop = std::get_if<Loop>(&node.attributes)) {
    visit(loop->trips, true);
  }
}

/// The graph with `replace(size)` for each symbolic size, also in the bodies of its loops.
Graph replace_symbols(Graph graph, const std::function<Size(Size)>& replace);
/// Whether the node, or its body, has a symbolic size.
bool has_symbols(const Node& node);

}  // namespace tenun
