#pragma once

#include <optional>

#include "record/tensor.h"

/// What object detectors do with boxes. No operand has a half type.
namespace tenun::ops {

struct Suppression {
  /// A box is its centre and its size. Otherwise it is two opposite corners.
  bool is_centred = false;
  int64_t max_per_class = 0;
  /// A box is dropped if a better one shares more than this part of their union.
  double overlap = 0;
  /// A box must score above this.
  std::optional<double> min_score = std::nullopt;
};

/// Takes boxes [batch, count, 4] and scores [batch, classes, count], and gives the sample, class and number of each
/// box that is kept, as I64 [kept, 3]. Each choice depends on the one before, so it reads both and works on the host.
Tensor suppress_overlaps(const Tensor& boxes, const Tensor& scores, const Suppression& options);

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

/// Pools the boxes [regions, 4], each x1, y1, x2, y2 within its own one of the `images` of `x`, which is
/// [batch, channels, rows, columns].
Tensor align_regions(const Tensor& x, const Tensor& boxes, const Tensor& images, const RegionAlignment& options);

}  // namespace tenun::ops
