#pragma once

#include <vector>

#include "record/tensor.h"

/// Reading a tensor between its elements. Element `i` of a dimension lies at the coordinate `i`.
namespace tenun::ops {

/// Lanczos's filter has three lobes. Area weighs each element by how much of it the new element covers.
enum class Filter : uint8_t { Nearest, Linear, Cubic, Lanczos, Area };

/// How one dimension is resized. Frameworks differ in where they put the new elements, so the caller says.
struct Resampling {
  /// Of each new element. Nearest rounds them down, so a caller that rounds otherwise gives whole numbers.
  std::vector<double> coordinates;
  Filter filter = Filter::Linear;
  /// The cubic filter's slope at a distance of 1.
  double cubic_slope = -0.75;
  /// Widens the filter by this factor. The ratio of the sizes keeps a shrunk image from aliasing.
  double stretch = 1;
  /// Whether taps beyond the ends are left out and the others weigh more. Otherwise they read the nearest end.
  bool excludes_outside = false;
};

/// Only Nearest takes other types than floats. The result of the others is not rounded to a half type, so that several
/// dimensions can be resized in turn.
Tensor resample(const Tensor& x, int dim, const Resampling& resampling);
/// For an input with `length` elements along `dim`. It is not rounded either.
Tensor resample_gradient(const Tensor& gradient, int dim, int64_t length, const Resampling& resampling);

}  // namespace tenun::ops
