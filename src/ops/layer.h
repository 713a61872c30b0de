#pragma once

#include <string_view>
#include <vector>

#include "record/tensor.h"

/// What the layers share. A layer takes any floating type, computes half types in F32 and rounds its results once.
namespace tenun::ops {

/// Which gradients of a layer with a weight and a bias its caller needs.
struct Wanted {
  bool input = true;
  bool weight = true;
  bool bias = true;
};

/// A gradient that was not wanted is absent.
struct LayerGradients {
  Tensor input;
  Tensor weight;
  Tensor bias;
};

/// These throw UsageError in the name of the operator `name`, calling `x` by its `role`. An absent `x` passes.
void expect_float(std::string_view name, std::string_view role, const Tensor& x);
void expect_dtype(std::string_view name, std::string_view role, const Tensor& x, DType dtype);
void expect_shape(std::string_view name, std::string_view role, const Tensor& x, const Shape& shape);
void expect_type(std::string_view name, std::string_view role, const Tensor& x, const ValueType& type);

/// The dimensions `first` .. `end` - 1.
std::vector<int> dims_between(int first, int end);

/// All the dimensions of `x` but the channels, which are dimension 1.
std::vector<int> dims_off_channels(const Tensor& x);

/// A vector with a value for each channel, broadcast to `shape`.
Tensor per_channel(const Tensor& values, const Shape& shape);

/// The gradient of broadcasting from `shape` to the shape of `gradient`.
Tensor sum_to(const Tensor& gradient, const Shape& shape);

/// The map that reads a contraction's index number `index`, of `indices` in all.
Affine index_map(int index, int indices);

}  // namespace tenun::ops
