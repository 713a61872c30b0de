#pragma once

#include <array>

#include "ops/layer.h"

/// A convolution of images in which each tap of each result is shifted by an offset of its own, and read bilinearly.
namespace tenun::ops {

struct Deformation {
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> padding = {0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
  int64_t groups = 1;
  /// The input's channels are cut into this many groups, which share their offsets and their mask.
  int64_t offset_groups = 1;
};

/// The mask and the bias may be absent.
struct DeformableOperands {
  Tensor input;    ///< [batch, channels, rows, columns]
  Tensor weight;   ///< [filters, channels of a group, rows, columns]
  Tensor offsets;  ///< [batch, offset groups * taps * 2, the result's rows, its columns], down and then across
  Tensor mask;     ///< [batch, offset groups * taps, the result's rows, its columns]
  Tensor bias;
};

Tensor deformable_convolution(const DeformableOperands& operands, const Deformation& options);

/// The gradient of each operand that is present.
DeformableOperands deformable_convolution_backward(const Tensor& gradient, const DeformableOperands& operands,
                                                   const Deformation& options);

}  // namespace tenun::ops
