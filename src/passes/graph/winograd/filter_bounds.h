#pragma once

#include "passes/graph/expression.h"

namespace tenun::f43 {

/// The size that a scaled weight is counted with, at least. Scaled weights have a mean size of about 1.
inline constexpr double kFloor = 1.0 / 16;

/// What bounds a convolution's terms from the side of its weights. A weight is scaled by dividing its size by that of
/// its input channel, and then by that of its filter, so the bounds hold whatever units the channels have.
struct FilterBounds {
  Expr channel_sizes;  ///< Has the filter's rank, and one positive number for each input channel.
  // The rest are scalars, and those of the worst filter. A weight that is not finite makes them NaN.
  Expr deficit;  ///< The 2-norm of what its scaled weights lack of kFloor.
  Expr norm;     ///< The 2-norm of its scaled weights.
  /// The sum of the squares in its weakest tap, over that in its mean one. It is zero if a tap is masked, which a
  /// result must ignore to the last bit, and for a filter of whole numbers.
  Expr evenness;
};

/// `term_dims` are the dimensions of `weights` that the convolution sums over, and `channel_dim` is one of them.
FilterBounds bound_filters(Expr weights, const std::vector<int>& term_dims, int channel_dim);

}  // namespace tenun::f43
