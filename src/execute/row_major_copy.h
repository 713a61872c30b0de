#pragma once

#include "graph/graph.h"

namespace tenun {

/// A graph that copies its input's elements, in row-major order, into a vector, which has only one layout.
inline Graph row_major_copy(const ValueType& type, const Layout& layout) {
  Graph graph;
  const NodeId input = graph.add({Op::Input, type, {}, Slot{}, layout});
  const ValueType vector{type.dtype, {element_count(type.shape)}};
  const NodeId blank = graph.add({Op::Blank, vector});
  graph.outputs = {graph.add({Op::Update, vector, {blank, input}, Placement{row_major_strides(type.shape)}})};
  return graph;
}

}  // namespace tenun
