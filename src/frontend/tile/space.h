#pragma once

#include <optional>
#include <string_view>

#include "frontend/tile/linear.h"

namespace tenun::tile {

/// `0 <= index < size`
struct Bound {
  Linear index;
  int64_t size = 0;
};

/// A position in a tensor: a bound for each dimension.
using Access = std::vector<Bound>;

Shape shape_of(const Access& access);
/// Reads each element of a tensor of this shape by an index for each dimension. There are `indices` in all.
Access whole(const Shape& shape, size_t indices);

/// The assignments of integers to a contraction's indices for which all bounds hold.
struct Domain {
  std::vector<std::string_view> indices;
  Access result;
  std::vector<Access> operands;
  std::vector<Bound> constraints = {};
};

/// A domain over new indices that each run from zero to an extent of more than 1, as those of the contraction primitive
/// do. Each point of the domain is one point of this box, and the box's other points break some bound. No divisor is
/// left.
struct Space {
  Shape extents;
  /// How many of the indices, the first ones, make up the result's position. No two of their values give the same one.
  size_t rank = 0;
  Access result;
  std::vector<Access> operands;
  std::vector<Bound> constraints;  ///< Only those that the box breaks.
  /// The result's indices that are the remainder of a position by a stride.
  std::vector<size_t> phases;

  bool reduces() const { return rank < extents.size(); }
  Shape result_extents() const { return {extents.begin(), extents.begin() + static_cast<int64_t>(rank)}; }
  bool breaks(const Bound& bound) const;
};

/// No space if the domain is seen to be empty. Throws UsageError if an index has no bounds, or the box is too large.
std::optional<Space> space_of(const Domain& domain);

/// A space for each choice of the phases, if together they are smaller than the whole: 3 taps with a stride of 2 give
/// one phase 2 terms and the other 1. They have no constraints, and their results are in bounds. Otherwise none.
std::vector<Space> split_phases(const Space& space);

}  // namespace tenun::tile
