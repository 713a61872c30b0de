#pragma once

#include "ops/layer.h"

/// Batch, layer and group normalisation. A weight or a bias may be absent. The parameters and statistics have the
/// input's type, or are all F32 beside an input of a half type.
namespace tenun::ops {

/// What a normalisation subtracted, and the `1 / sqrt(variance + epsilon)` that it multiplied by.
struct Statistics {
  Tensor mean;
  Tensor inverse_deviation;
};

struct Normalized {
  Tensor output;
  Statistics statistics;
};

/// Batch normalisation's estimates for each channel, both present or both absent.
struct RunningStatistics {
  Tensor mean;
  Tensor variance;
};

/// Normalises each channel of [batch, channels, ...] by its own statistics, and moves `running` towards them.
Normalized batch_norm_training(const Tensor& input, const Tensor& weight, const Tensor& bias,
                               RunningStatistics& running, double momentum, double epsilon);
LayerGradients batch_norm_training_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                            const Statistics& statistics, Wanted wanted);

/// Normalises each channel by `running`.
Tensor batch_norm_inference(const Tensor& input, const Tensor& weight, const Tensor& bias,
                            const RunningStatistics& running, double epsilon);
LayerGradients batch_norm_inference_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                             const RunningStatistics& running, double epsilon, Wanted wanted);

/// Normalises over the last dimensions, whose sizes are `shape`. The statistics keep them, with size 1.
Normalized layer_norm(const Tensor& input, const Shape& shape, const Tensor& weight, const Tensor& bias,
                      double epsilon);
LayerGradients layer_norm_backward(const Tensor& gradient, const Tensor& input, const Shape& shape,
                                   const Tensor& weight, const Statistics& statistics, Wanted wanted);

/// Normalises each sample's groups of channels. The statistics are [batch, groups].
Normalized group_norm(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias, double epsilon);
LayerGradients group_norm_backward(const Tensor& gradient, const Tensor& input, int64_t groups, const Tensor& weight,
                                   const Statistics& statistics, Wanted wanted);

/// The gradients of `direction` and `length` for the weight `direction * length / norms`. The last two have one shape,
/// which broadcasts to the first's.
std::pair<Tensor, Tensor> weight_norm_backward(const Tensor& gradient, const Tensor& direction, const Tensor& length,
                                               const Tensor& norms);

}  // namespace tenun::ops
