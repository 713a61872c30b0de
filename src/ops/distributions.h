#pragma once

#include "ops/random.h"

/// Draws from distributions that are transforms of those in random.h. Parameters in tensors are checked by the graph.
namespace tenun::ops {

/// `mean + deviation * draw`. The two have the type of the result, and broadcast to its shape.
Tensor random_normal(const RandomStream& stream, const Shape& shape, const Tensor& mean, const Tensor& deviation);
Tensor random_log_normal(const RandomStream& stream, const ValueType& type, double mean, double deviation);
Tensor random_cauchy(const RandomStream& stream, const ValueType& type, double median, double width);
/// The number of trials up to and with the first success.
Tensor random_geometric(const RandomStream& stream, const ValueType& type, double probability);

/// These two use kGammaDraws counters for each element. Dirichlet's events lie along the last dimension.
Tensor random_gamma(const RandomStream& stream, const Tensor& concentration);
Tensor random_dirichlet(const RandomStream& stream, const Tensor& concentration);
inline constexpr int64_t kGammaDraws = 17;

/// `count` I64 positions along the last dimension of `weights`, each as likely as its share of the weight. With
/// `replaces` it uses a counter for each result, and otherwise one for each weight.
Tensor random_categories(const RandomStream& stream, const Tensor& weights, int64_t count, bool replaces);

}  // namespace tenun::ops
