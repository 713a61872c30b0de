#pragma once

#include <span>
#include <vector>

#include "graph/scalar.h"

namespace tenun {

/// The longest row that may get I32 positions. It leaves room for padding and for sums of two positions.
inline constexpr int64_t kLongestI32Sort = INT32_MAX / 4;

/// Defines a row of the primitive `sort`, for the reference device and for check mode.
std::vector<int64_t> sorted_positions(std::span<const Scalar> row, bool descending, int64_t first, int64_t count);

}  // namespace tenun
