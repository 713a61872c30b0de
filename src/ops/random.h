#pragma once

#include "record/tensor.h"

/// Random values. Each element depends only on the seed and its own counter, so the draws are the same on every device,
/// however the graph is cut.
namespace tenun::ops {

/// Where a value starts in the stream that `seed` defines. It uses one counter for each element, in row-major order.
struct RandomStream {
  uint64_t seed;
  uint64_t counter;
};

/// Floats from `least` up to but not including `limit`.
Tensor random_uniform(RandomStream stream, const ValueType& type, double least, double limit);
Tensor random_normal(RandomStream stream, const ValueType& type, double mean, double deviation);
Tensor random_exponential(RandomStream stream, const ValueType& type, double rate);
/// One of the `count` whole numbers from `least` on.
Tensor random_integers(RandomStream stream, const ValueType& type, int64_t least, uint64_t count);

/// Bools that are true with `probability`. A tensor of probabilities broadcasts, and is checked by the graph.
Tensor random_bools(RandomStream stream, const Shape& shape, double probability);
Tensor random_bools(RandomStream stream, const Shape& shape, const Tensor& probability);

/// `x * kept * scale`, which is dropout and its gradient.
Tensor scale_kept(const Tensor& x, const Tensor& kept, double scale);

}  // namespace tenun::ops
