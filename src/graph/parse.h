#pragma once

#include <string_view>

#include "graph/graph.h"

namespace tenun {

/// The inverse of `to_text(Graph)`. Values may have any names, and lines any indentation. An input without a layout is
/// row-major, and an input or parameter without a slot takes the next one.
/// Throws UsageError, with the line, unless the text is a well-formed graph.
Graph parse_graph(std::string_view source);

}  // namespace tenun
