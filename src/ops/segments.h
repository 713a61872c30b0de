#pragma once

#include <optional>

#include "record/tensor.h"

/// Reductions over runs of neighbouring slices.
namespace tenun::ops {

struct Segments {
  Tensor data;  ///< F32 or F64, and not empty.
  /// I64, with the dimensions of `data` before the reduced one, and along that each segment's start and the last one's
  /// end. Unless they ascend within `data`, reading a result throws UsageError.
  Tensor offsets;
  Aggregate aggregate = Aggregate::Sum;
  bool averages = false;  ///< Divides a sum by its segment's length.
  Tensor initial = {};    ///< A scalar that joins each segment. Without one, an empty segment's average is NaN.
};

/// The offsets of segments with these I64 lengths. With a `total`, they must add up to it.
Tensor offsets_of_lengths(const Tensor& lengths, std::optional<Size> total);

Tensor reduce_segments(const Segments& segments);
Tensor reduce_segments_backward(const Tensor& gradient, const Segments& segments, const Tensor& result);

}  // namespace tenun::ops
