#pragma once

#include "ops/resampling.h"

/// Reads [batch, channels, spatial...] at the points of a grid [batch, points..., axes], for any number of axes. A
/// point names the last axis first, and its coordinates run from -1 to 1 across the input.
namespace tenun::ops {

struct GridSampling {
  enum class Outside : uint8_t { Zeros, Edge, Reflect };

  Filter filter = Filter::Linear;  ///< Nearest rounds a half to even, and Cubic has the slope -0.75.
  Outside outside = Outside::Zeros;
  bool aligns_corners = false;  ///< Whether -1 and 1 are the centres of the outer elements, and not their far edges.
  bool is_in_pixels = false;    ///< Coordinates count the elements instead, from 0 at the first one's centre.
};

struct GridGradients {
  Tensor input;
  Tensor grid;
};

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampling& options);
GridGradients grid_sample_backward(const Tensor& gradient, const Tensor& input, const Tensor& grid,
                                   const GridSampling& options);

}  // namespace tenun::ops
