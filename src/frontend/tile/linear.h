#pragma once

#include <vector>

#include "graph/node.h"

/// Arithmetic on indices. All of it throws UsageError where a number would pass 2^62.
namespace tenun::tile {

/// `a + factor * b`
int64_t add_multiple(int64_t a, int64_t factor, int64_t b);
inline int64_t times(int64_t a, int64_t b) { return add_multiple(0, a, b); }

/// `numerator / divisor`, which counts only where it is whole. The divisor is positive.
struct Linear {
  Affine numerator;
  int64_t divisor = 1;
};

Linear operator+(const Linear& a, const Linear& b);
/// `a * factor / divisor`, for a divisor other than zero.
Linear scaled(Linear a, int64_t factor, int64_t divisor = 1);

/// The least and the greatest value over the positions of a shape that is not empty.
std::pair<int64_t, int64_t> range_of(const Affine& affine, const Shape& extents);

}  // namespace tenun::tile
