#pragma once

#include "record/tensor.h"

/// Random values. Each element depends only on the seed and its own counter, so the draws are the same on every device,
/// however the graph is cut.
namespace tenun::ops {

/// Where a value starts in the stream that `seed` defines. It uses one counter for each element, in row-major order.
struct RandomStream {
  uint64_t seed;
  uint64_t counter;
  Tensor offset = {};  ///< Absent, or a U64 scalar that is added to the counter.
};

/// Floats from `least` up to but not including `limit`.
Tensor random_uniform(const RandomStream& stream, const ValueType& type, double least, double limit);
Tensor random_normal(const RandomStream& stream, const ValueType& type, double mean, double deviation);
Tensor random_exponential(const RandomStream& stream, const ValueType& type, double rate);
/// One of the `count` whole numbers from `least` on.
Tensor random_integers(const RandomStream& stream, const ValueType& type, int64_t least, uint64_t count);

/// Bools that are true with `probability`. A tensor of probabilities broadcasts, and is checked by the graph.
Tensor random_bools(const RandomStream& stream, const Shape& shape, double probability);
Tensor random_bools(const RandomStream& stream, const Shape& shape, const Tensor& probability);

/// `x * kept * scale`, which is dropout and its gradient.
Tensor scale_kept(const Tensor& x, const Tensor& kept, double scale);

}  // namespace tenun::ops
