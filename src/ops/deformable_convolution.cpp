// The input is sampled at every tap of every result. That gives a matrix for each group, which the weights multiply.

#include "ops/deformable_convolution.h"

#include "ops/einsum.h"
#include "ops/grid_sampling.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "deformable convolution";
constexpr GridSampling kSampling{.is_in_pixels = true};

Shape checked_result(const DeformableOperands& operands, const Deformation& options) {
  const auto& [input, weight, offsets, mask, bias] = operands;
  expect_float(kName, "input", input);
  expect_dtype(kName, "weight", weight, input.dtype());
  const bool has_images = input.rank() == 4 && weight.rank() == 4 && weight.dim(2) > 0 && weight.dim(3) > 0;
  const bool has_groups = has_images && options.groups > 0 && options.offset_groups > 0 &&
                          input.dim(1) == weight.dim(1) * options.groups && weight.dim(0) % options.groups == 0 &&
                          input.dim(1) % options.offset_groups == 0;
  if (!has_groups) {
    throw UsageError("{}: the weight {} does not fit the input {}, with {} groups and {} groups of offsets", kName,
                     weight, input, options.groups, options.offset_groups);
  }
  Shape result{input.dim(0), weight.dim(0)};
  for (int axis = 0; axis < 2; ++axis) {
    if (options.stride[axis] <= 0 || options.dilation[axis] <= 0 || options.padding[axis] < 0)
      throw UsageError("{}: strides and dilations must be positive, and padding must not be negative", kName);
    const Size reach = (weight.dim(axis + 2) - 1) * options.dilation[axis] + 1;
    const Size spare = input.dim(axis + 2) + 2 * options.padding[axis] - reach;
    if (spare < 0) throw UsageError("{}: the weight {} is larger than the padded input {}", kName, weight, input);
    result.push_back(spare / options.stride[axis] + 1);
  }
  const Size taps = options.offset_groups * weight.dim(2) * weight.dim(3);
  expect_type(kName, "tensor of offsets", offsets, {input.dtype(), {result[0], 2 * taps, result[2], result[3]}});
  expect_type(kName, "mask", mask, {input.dtype(), {result[0], taps, result[2], result[3]}});
  expect_type(kName, "bias", bias, {input.dtype(), {result[1]}});
  return result;
}

/// Each group of offsets of each image is sampled as an image of its own.
struct Samples {
  Samples(const DeformableOperands& operands, const Deformation& options, const Shape& result) {
    const auto& [input, weight, offsets, modulation, bias] = operands;
    const Size batch = input.dim(0) * options.offset_groups;
    const Shape points{batch, weight.dim(2), weight.dim(3), result[2], result[3]};
    images = reshape(widen(input), {batch, input.dim(1) / options.offset_groups, input.dim(2), input.dim(3)});
    const Tensor shifts = reshape(widen(offsets), {batch, points[1], points[2], 2, points[3], points[4]});
    const auto coordinate = [&](int axis) {
      const auto steps = [&](int dim, int64_t step) {
        return cast(positions(DType::I32, points, dim), images.dtype()) * static_cast<double>(step);
      };
      const Tensor regular = steps(axis + 3, options.stride[axis]) + steps(axis + 1, options.dilation[axis]) -
                             static_cast<double>(options.padding[axis]);
      // An infinite offset reads zeros, as any other that leads outside.
      const Tensor beyond = cast(size_parameter(input.dim(axis + 2) + 1), images.dtype());
      const Tensor near = clamp(regular + select(shifts, 3, axis), constant(regular, -2), beyond);
      return reshape(near, {batch, points[1] * points[2], points[3] * points[4], 1});
    };
    grid = concatenate({coordinate(1), coordinate(0)}, 3);
    values = grid_sample(images, grid, kSampling);
    mask = modulation ? reshape(widen(modulation), {batch, 1, grid.dim(1), grid.dim(2)}) : constant(images, 1);
    const Size depth = weight.dim(1) * grid.dim(1);
    columns = reshape(values * mask, {input.dim(0), options.groups, depth, grid.dim(2)});
    filters = reshape(widen(weight), {options.groups, weight.dim(0) / options.groups, depth});
  }

  Tensor images;
  Tensor grid;    ///< [images, taps, results, 2]
  Tensor values;  ///< [images, channels, taps, results]
  Tensor mask;
  Tensor columns;  ///< [batch, groups, channels * taps, results]
  Tensor filters;  ///< [groups, filters, channels * taps]
};

}  // namespace

Tensor deformable_convolution(const DeformableOperands& operands, const Deformation& options) {
  const Shape shape = checked_result(operands, options);
  const Samples samples(operands, options, shape);
  const Tensor sums = reshape(einsum("gfk,ngkp->ngfp", {samples.filters, samples.columns}), shape);
  return cast(operands.bias ? sums + per_channel(widen(operands.bias), shape) : sums, operands.input.dtype());
}

DeformableOperands deformable_convolution_backward(const Tensor& gradient, const DeformableOperands& operands,
                                                   const Deformation& options) {
  const Shape shape = checked_result(operands, options);
  expect_type(kName, "gradient", gradient, {operands.input.dtype(), shape});
  const Samples samples(operands, options, shape);
  const Tensor by_group =
      reshape(widen(gradient), {shape[0], options.groups, samples.filters.dim(1), samples.columns.dim(3)});
  const Tensor by_sample = reshape(einsum("gfk,ngfp->ngkp", {samples.filters, by_group}), samples.values.shape());
  const GridGradients sampled = grid_sample_backward(by_sample * samples.mask, samples.images, samples.grid, kSampling);
  const auto like = [](const Tensor& operand, const Tensor& value) {
    return operand ? cast(reshape(value, operand.shape()), operand.dtype()) : Tensor();
  };
  return {like(operands.input, sampled.input),
          like(operands.weight, einsum("ngfp,ngkp->gfk", {by_group, samples.columns})),
          like(operands.offsets, transpose(flip(sampled.grid, 3), 2, 3)),
          like(operands.mask, sum(by_sample * samples.values, {1}, false)),
          like(operands.bias, sum(widen(gradient), dims_off_channels(gradient), false))};
}

}  // namespace tenun::ops
