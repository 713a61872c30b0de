#include "ops/layer.h"

#include <numeric>

#include "ops/movement.h"
#include "ops/primitives.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {

void expect_float(std::string_view name, std::string_view role, const Tensor& x) {
  if (!x || is_float(x.dtype())) return;
  throw UsageError("{}: the {} is {}, but must have a floating type. Convert it first.", name, role, x);
}

void expect_dtype(std::string_view name, std::string_view role, const Tensor& x, DType dtype) {
  if (!x || x.dtype() == dtype) return;
  throw UsageError("{}: the {} is {}, but must have the type {}. Convert it first.", name, role, x, dtype);
}

void expect_shape(std::string_view name, std::string_view role, const Tensor& x, const Shape& shape) {
  if (!x || x.shape() == shape) return;
  throw UsageError("{}: the {} is {}, but must have the shape {}", name, role, x, shape);
}

void expect_type(std::string_view name, std::string_view role, const Tensor& x, const ValueType& type) {
  expect_dtype(name, role, x, type.dtype);
  expect_shape(name, role, x, type.shape);
}

std::vector<int> dims_between(int first, int end) {
  std::vector<int> dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

std::vector<int> dims_off_channels(const Tensor& x) {
  std::vector<int> dims = dims_between(1, x.rank());
  dims[0] = 0;
  return dims;
}

Tensor per_channel(const Tensor& values, const Shape& shape) {
  Strides strides(shape.size());
  strides[1] = 1;
  return prim::view(values, shape, std::move(strides));
}

Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  const int added = gradient.rank() - static_cast<int>(shape.size());
  std::vector<int> dims;
  for (int dim = 0; dim < gradient.rank(); ++dim) {
    if (dim < added || shape[dim - added] != gradient.dim(dim)) dims.push_back(dim);
  }
  return reshape(sum(gradient, dims, false), shape);
}

Affine index_map(int index, int indices) {
  Affine map{Sizes(indices)};
  map.coefficients[index] = 1;
  return map;
}

}  // namespace tenun::ops
