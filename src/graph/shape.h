#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/size.h"

namespace tenun {

using Shape = Sizes;
/// Distances in elements, one a dimension.
using Strides = Sizes;
/// The order in which a dense buffer nests a value's dimensions, outermost first.
using Layout = std::vector<int>;

/// Sizes and offsets stay below this, so that byte counts and index arithmetic cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

/// Throws UsageError for a negative size or a count past kMaxElements.
Size element_count(const Shape& shape);

/// Whether any of them is symbolic.
bool is_symbolic(const Sizes& sizes);

Layout row_major(size_t rank);
Strides strides_of(const Shape& shape, const Layout& layout);
Strides row_major_strides(const Shape& shape);

/// Whether the layout orders the elements as the row-major one does. Dimensions of size 1 may stand anywhere.
bool is_row_major(const Shape& shape, const Layout& layout);

/// Steps `position` to the next element in row-major order. False once it has wrapped around.
bool advance(Sizes& position, const Shape& shape);

/// The distance of `position` from the first element.
Size offset_of(const Sizes& position, const Strides& strides);

}  // namespace tenun
