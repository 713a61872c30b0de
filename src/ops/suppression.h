#pragma once

#include <optional>

#include "record/tensor.h"

/// Non-maximum suppression: boxes are taken from the best score down, and each one that is kept hides those that it
/// overlaps. Every choice depends on those before, so it reads the boxes and their scores and chooses on the host.
namespace tenun::ops {

/// Takes boxes [count, 4], each x1, y1, x2, y2, and scores [count], and gives the I64 numbers of those that are kept. A
/// box is hidden if a better one shares more than `overlap` of their union, which is not negative. NaN scores best.
Tensor suppress_overlaps(const Tensor& boxes, const Tensor& scores, double overlap);

struct Suppression {
  /// A box is its centre and its size. Otherwise it is two opposite corners.
  bool is_centred = false;
  int64_t max_per_class = 0;
  double overlap = 0;
  /// A box must score above this. One that scores NaN is never kept.
  std::optional<double> min_score = std::nullopt;
};

/// The same for boxes [batch, count, 4] and scores [batch, classes, count]. Gives the sample, class and number of each
/// box that is kept, as I64 [kept, 3].
Tensor suppress_by_class(const Tensor& boxes, const Tensor& scores, const Suppression& options);

}  // namespace tenun::ops
