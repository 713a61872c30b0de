#pragma once

#include "record/tensor.h"

/// Pools boxes of images [batch, channels, rows, columns] into bins, as detectors do. The boxes are [regions, 4], each
/// x1, y1, x2, y2 within its own one of the `images`, which are indices.
namespace tenun::ops {

struct RegionAlignment {
  int64_t height = 1;
  int64_t width = 1;
  /// From the boxes' coordinates to the input's.
  double scale = 1;
  /// Along each axis of a bin. Zero takes one for each pixel that it spans, for which the boxes are read.
  int64_t samples = 0;
  /// Pixels lie at half coordinates. Otherwise they lie at whole ones, and a region spans at least one.
  bool half_pixel = true;
  /// Sum gives each bin's mean. Max gives the greatest of its weighted pixels.
  Aggregate aggregate = Aggregate::Sum;
};

Tensor align_regions(const Tensor& x, const Tensor& boxes, const Tensor& images, const RegionAlignment& options);

/// The gradient of means, for an input of `shape`.
Tensor align_regions_backward(const Tensor& gradient, const Shape& shape, const Tensor& boxes, const Tensor& images,
                              const RegionAlignment& options);

}  // namespace tenun::ops
