#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tenun {

using Shape = std::vector<int64_t>;
/// Distances in elements, one a dimension.
using Strides = std::vector<int64_t>;
/// The order in which a dense buffer nests a value's dimensions, outermost first.
using Layout = std::vector<int>;

/// Sizes and offsets stay below this, so that byte counts and index arithmetic cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

/// Throws UsageError for a negative size or a count past kMaxElements.
int64_t element_count(const Shape& shape);

Layout row_major(size_t rank);
Strides strides_of(const Shape& shape, const Layout& layout);
Strides row_major_strides(const Shape& shape);

/// Whether the layout orders the elements as the row-major one does. Dimensions of size 1 may stand anywhere.
bool is_row_major(const Shape& shape, const Layout& layout);

/// Steps `position` to the next element in row-major order. False once it has wrapped around.
bool advance(std::vector<int64_t>& position, const Shape& shape);

/// The distance of `position` from the first element.
int64_t offset_of(const std::vector<int64_t>& position, const Strides& strides);

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace tenun
