#include "ops/convolution.h"

#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/contraction_gradient.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/window.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "convolution";

Window window_of(const Shape& weight, const Convolution& options, size_t axis) {
  return {weight[axis + 2], options.stride[axis], options.padding[axis], options.dilation[axis]};
}

void check_operands(const Tensor& input, const Tensor& weight, const Convolution& options) {
  if (input.rank() < 3 || input.rank() != weight.rank()) {
    throw UsageError("{}: the input {} and the weight {} need one rank, of 3 or more", kName, input, weight);
  }
  const size_t axes = input.rank() - 2;
  if (options.stride.size() != axes || options.padding.size() != axes || options.dilation.size() != axes ||
      (options.transposed && options.output_padding.size() != axes)) {
    throw UsageError("{}: the stride, paddings and dilation need {} entries each for the input {}", kName, axes, input);
  }
  if (input.dtype() != weight.dtype() || input.dtype() == DType::Bool) {
    throw UsageError("{}: convert the input {} and the weight {} to one numeric type first", kName, input, weight);
  }
  if (options.transposed && weight.elements() == 0) throw UsageError("{}: the weight {} is empty", kName, weight);
  if (options.groups < 1 || weight.dim(0) % options.groups != 0) {
    throw UsageError("{}: the weight {} cannot be split into {} groups", kName, weight, options.groups);
  }
  const int64_t channels = options.transposed ? weight.dim(0) : weight.dim(1) * options.groups;
  if (input.dim(1) != channels) {
    throw UsageError("{}: the weight {} in {} group(s) takes {} channels, but the input {} has {} in dimension 1",
                     kName, weight, options.groups, channels, input, input.dim(1));
  }
}

Size transposed_size(const Tensor& input, const Window& window, int64_t output_padding, int dim) {
  window.check(kName);
  if (output_padding < 0 || output_padding >= std::max(window.stride, window.dilation)) {
    throw UsageError("{}: the output padding {} must be at least 0, and less than the stride {} or the dilation {}",
                     kName, output_padding, window.stride, window.dilation);
  }
  const Size size = element_count({input.dim(dim), window.stride}) - window.stride + window.span() -
                    2 * window.padding + output_padding;
  if (size < 1) {
    throw UsageError("{}: the padding {} leaves nothing of dimension {} of {}. Use less padding.", kName,
                     window.padding, dim, input);
  }
  return size;
}

Shape result_shape(const Tensor& input, const Tensor& weight, const Convolution& options) {
  check_operands(input, weight, options);
  Shape shape{input.dim(0), options.transposed ? weight.dim(1) * options.groups : weight.dim(0)};
  for (int dim = 2; dim < input.rank(); ++dim) {
    const Window window = window_of(weight.shape(), options, dim - 2);
    shape.push_back(options.transposed ? transposed_size(input, window, options.output_padding[dim - 2], dim)
                                       : window.count(kName, input.shape(), dim));
  }
  return shape;
}

/// The contraction `y[n, g, co, o...] = sum x[n, g, ci, stride * o + dilation * r - padding...] * w[g, co, ci, r...]`,
/// which gives any one of the three from the other two. There is no index `g` for a single group.
class Correlation {
 public:
  Correlation(const Shape& weight, const Convolution& options) : groups_(options.groups) {
    const int axes = static_cast<int>(weight.size()) - 2;
    const int co = groups_ > 1 ? 2 : 1;
    const int ci = co + 1 + axes;
    const int indices = ci + 1 + axes;
    std::vector<Affine> x{index_map(0, indices)};
    std::vector<Affine> w;
    if (groups_ > 1) {
      x.push_back(index_map(1, indices));
      w.push_back(index_map(1, indices));
    }
    w.push_back(index_map(co, indices));
    w.push_back(index_map(ci, indices));
    x.push_back(index_map(ci, indices));
    for (int axis = 0; axis < axes; ++axis) {
      x.push_back(window_of(weight, options, axis).map(co + 1 + axis, ci + 1 + axis, indices));
      w.push_back(index_map(ci + 1 + axis, indices));
    }
    contraction_ = {Aggregate::Sum, {weight.begin() + 1, weight.end()}, {std::move(x), std::move(w)}};
  }

  Tensor onto_y(const Shape& y, const Tensor& x, const Tensor& w) const {
    return reshape(prim::contract(split(y, 1), contraction_, split(x, 1), split(w, 0)), y);
  }

  Tensor onto_x(const Shape& x, const Tensor& y, const Tensor& w) const {
    return reshape(contraction_gradient(contraction_, 0, split(x, 1), split(y, 1), split(w, 0)), x);
  }

  Tensor onto_w(const Shape& w, const Tensor& y, const Tensor& x) const {
    return reshape(contraction_gradient(contraction_, 1, split(w, 0), split(y, 1), split(x, 1)), w);
  }

 private:
  Shape split(Shape shape, int channels) const {
    shape[channels] /= groups_;
    if (groups_ > 1) shape.insert(shape.begin() + channels, groups_);
    return shape;
  }

  Tensor split(const Tensor& x, int channels) const { return reshape(x, split(x.shape(), channels)); }

  int64_t groups_;
  Contraction contraction_;
};

}  // namespace

Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias, const Convolution& options) {
  const Shape shape = result_shape(input, weight, options);
  expect_type(kName, "bias", bias, {input.dtype(), {shape[1]}});
  const Correlation correlation(weight.shape(), options);
  const Tensor y =
      options.transposed ? correlation.onto_x(shape, input, weight) : correlation.onto_y(shape, input, weight);
  return cast(bias ? y + per_channel(widen(bias), shape) : y, input.dtype());
}

LayerGradients convolution_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                    const Convolution& options, Wanted wanted) {
  const DType dtype = input.dtype();
  expect_type("convolution_backward", "gradient", gradient, {dtype, result_shape(input, weight, options)});
  const Correlation correlation(weight.shape(), options);
  const Tensor& dy = gradient;
  LayerGradients result;
  // The weight is read before its gradient exists, so an optimizer's update of it can follow that gradient at once.
  if (wanted.input) {
    const Shape& shape = input.shape();
    result.input =
        cast(options.transposed ? correlation.onto_y(shape, dy, weight) : correlation.onto_x(shape, dy, weight), dtype);
  }
  if (wanted.weight) {
    const Shape& shape = weight.shape();
    result.weight =
        cast(options.transposed ? correlation.onto_w(shape, input, dy) : correlation.onto_w(shape, dy, input), dtype);
  }
  if (wanted.bias) result.bias = cast(sum(widen(dy), dims_off_channels(dy), false), dtype);
  return result;
}

}  // namespace tenun::ops
