#include <algorithm>

#include "frontend/onnx/integer_products.h"
#include "frontend/onnx/model.h"
#include "frontend/onnx/operators.h"
#include "ops/activation.h"
#include "ops/convolution.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/sliding.h"
#include "ops/statistics.h"

namespace tenun::onnx {
namespace {

using namespace ops;

enum class AutoPad : uint8_t { NotSet, Valid, Upper, Lower };

AutoPad auto_pad_of(const Call& call) {
  using enum AutoPad;
  return call.choice<AutoPad>(
      "auto_pad", {{"NOTSET", NotSet}, {"", NotSet}, {"VALID", Valid}, {"SAME_UPPER", Upper}, {"SAME_LOWER", Lower}});
}

int spatial_rank(const Tensor& x) {
  if (x.rank() < 3) throw UsageError("its input {} must be [batch, channels, ...]", x);
  return x.rank() - 2;
}

/// A list of `count` sizes, which are small enough to multiply.
Integers sizes_of(const Call& call, std::string_view attribute, size_t count, std::optional<int64_t> fallback) {
  const Integers sizes = call.integers(attribute, fallback ? std::optional(Integers(count, *fallback)) : std::nullopt);
  if (sizes.size() != count || std::ranges::any_of(sizes, [](int64_t size) { return size < 0 || size > INT32_MAX; })) {
    throw UsageError("its '{}' must be {} numbers from 0 to 2^31 - 1, and not {}", attribute, count, sizes);
  }
  return sizes;
}

/// The windows with the padding that the attribute "pads" gives.
Sliding stated_windows(const Call& call, const Integers& kernel) {
  const size_t axes = kernel.size();
  const Integers strides = sizes_of(call, "strides", axes, 1);
  const Integers dilations = sizes_of(call, "dilations", axes, 1);
  const Integers pads = sizes_of(call, "pads", 2 * axes, 0);
  if (auto_pad_of(call) != AutoPad::NotSet && pads != Integers(2 * axes))
    throw UsageError("it has both 'pads' and 'auto_pad'");
  Sliding sliding{{}, {pads.begin() + std::ssize(kernel), pads.end()}, call.flag("ceil_mode")};
  for (size_t axis = 0; axis < axes; ++axis) {
    sliding.windows.push_back({kernel[axis], strides[axis], pads[axis], dilations[axis]});
    sliding.windows.back().check(call.name());
  }
  return sliding;
}

Sliding windows_over(const Call& call, const Tensor& x, const Integers& kernel) {
  Sliding sliding = stated_windows(call, kernel);
  const AutoPad mode = auto_pad_of(call);
  if (mode != AutoPad::Upper && mode != AutoPad::Lower) return sliding;
  for (int axis = 0; Window & window : sliding.windows) {
    const Size length = x.dim(axis + 2);
    const Size total = std::max<Size>(round_up(length, window.stride) - window.stride + window.span() - length, 0);
    window.padding = mode == AutoPad::Upper ? total / 2 : total - total / 2;
    sliding.after[axis++] = total - window.padding;
  }
  return sliding;
}

Sliding pooled_windows(const Call& call) {
  return windows_over(call, call[0], sizes_of(call, "kernel_shape", spatial_rank(call[0]), std::nullopt));
}

Integers kernel_of(const Call& call, const Tensor& x, const Tensor& weight) {
  if (weight.rank() != spatial_rank(x) + 2)
    throw UsageError("the input {} and the weight {} differ in rank", x, weight);
  const Integers kernel(weight.shape().begin() + 2, weight.shape().end());
  if (call.integers("kernel_shape", kernel) != kernel) throw UsageError("its 'kernel_shape' is not that of {}", weight);
  return kernel;
}

Convolution unpadded_convolution(const Call& call, const Sliding& sliding) {
  Convolution options{{}, {}, {}, call.integer("group", 1)};
  if (options.groups > INT32_MAX) throw UsageError("it cannot have {} groups", options.groups);
  for (const Window& window : sliding.windows) {
    options.stride.push_back(window.stride);
    options.dilation.push_back(window.dilation);
  }
  return options;
}

Tensor convolve_transposed(Call& call) {
  const Tensor& x = call[0];
  const Integers kernel = kernel_of(call, x, call[1]);
  const size_t axes = kernel.size();
  const Sliding sliding = stated_windows(call, kernel);
  const Integers extra = sizes_of(call, "output_padding", axes, 0);
  const AutoPad mode = auto_pad_of(call);
  Integers asked = call.integers("output_shape", Integers());
  if (asked.size() == axes + 2) asked.erase(asked.begin(), asked.begin() + 2);
  if (!asked.empty() && (asked.size() != axes || element_count(asked) == 0))
    throw UsageError("its 'output_shape' does not fit {}", x);

  // What both ends lose is left to the convolution, and the rest is cropped or padded afterwards.
  Convolution options = unpadded_convolution(call, sliding);
  options.transposed = true;
  options.output_padding.resize(axes);
  Integers sizes;
  Integers before(2);
  for (size_t axis = 0; axis < axes; ++axis) {
    const Window& window = sliding.windows[axis];
    const Size stretched = element_count({x.shape()[axis + 2], window.stride});
    const Size whole = stretched - window.stride + window.span();
    Size first = window.padding;
    Size size = whole + extra[axis] - first - sliding.after[axis];
    if (!asked.empty() || mode == AutoPad::Upper || mode == AutoPad::Lower) {
      size = asked.empty() ? stretched : asked[axis];
      const Size total = std::max<Size>(whole + extra[axis] - size, 0);
      first = mode == AutoPad::Upper ? total / 2 : total - total / 2;
    }
    options.padding.push_back(std::max<Size>(std::min(first, whole - first - size), 0));
    before.push_back(options.padding.back() - first);
    sizes.push_back(size);
  }
  const Tensor y = convolution(x, call[1], {}, options);
  sizes.insert(sizes.begin(), {y.dim(0), y.dim(1)});
  const Tensor fitted = prim::pad(y, sizes, std::move(before), {y.dtype(), 0});
  expect_shape(call.name(), "bias", call.optional(2), {y.dim(1)});
  return call.has(2) ? fitted + per_channel(call[2], sizes) : fitted;
}

Values convolve_causally(Call& call) {
  const Tensor& x = call.ranked(0, 3);
  const int64_t dilation = call.integer("dilation", 1);
  if (dilation < 1) throw UsageError("its 'dilation' cannot be {}", dilation);
  const Shape past{x.dim(0), x.dim(1), element_count({call.ranked(1, 3).dim(2) - 1, dilation})};
  expect_shape(call.name(), "past state", call.optional(3), past);
  const Tensor joined = concatenate({call.has(3) ? call[3] : zeros(x.dtype(), past), x}, 2);
  const Tensor y = x.dim(2) == 0 ? x : convolution(joined, call[1], call.optional(2), {{1}, {0}, {dilation}, x.dim(1)});
  const bool gated = call.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}});
  return {gated ? silu(y) : y, slice(joined, 2, x.dim(2), past[2])};
}

Values greatest_of_windows(Call& call) {
  const Tensor& x = call[0];
  const Sliding sliding = pooled_windows(call);
  const Tensor greatest = reduce_windows(Aggregate::Max, x, sliding);
  if (!call.wants(1)) return {greatest};
  const Shape plane(x.shape().begin() + 2, x.shape().end());
  Layout order = row_major(plane.size());
  if (call.flag("storage_order")) std::ranges::reverse(order);
  const Tensor labels = prim::view(prim::iota(DType::I64, {element_count(plane)}), plane, strides_of(plane, order));
  Shape planes{x.dim(0), x.dim(1)};
  planes.resize(x.rank(), 1);
  const Tensor first = prim::iota(DType::I64, planes) * size_parameter(element_count(plane));
  return {greatest, first + label_greatest(x, sliding, labels)};
}

Tensor unpool(Call& call) {
  const Tensor& x = call[0];
  const Sliding sliding = pooled_windows(call);
  Shape shape = x.shape();
  for (int axis = 0; const Window& window : sliding.windows) {
    Size& size = shape[axis + 2];
    size = element_count({size, window.stride}) - window.stride + window.size - window.padding - sliding.after[axis++];
  }
  // ONNX's own test and its runtimes disagree on which of the two shapes the indices would refer to.
  if (call.has(2) && read_integers(call[2]) != shape)
    throw UsageError("an 'output_shape' other than {} is not supported", shape);
  expect_shape(call.name(), "tensor of indices", call[1], x.shape());
  return reshape(put(call.name(), zeros(x.dtype(), {element_count(shape)}), 0, call[1], x, Aggregate::Assign), shape);
}

Tensor columns_to_image(Call& call) {
  const Tensor& columns = call.ranked(0, 3);
  const Integers kernel = read_integers(call[2]);
  Shape shape = read_integers(call[1]);
  if (shape.size() != kernel.size() || shape.size() > kMaxRank)
    throw UsageError("its image and its blocks differ in rank");
  const Sliding sliding = stated_windows(call, kernel);
  const Size taps = element_count(kernel);
  shape.insert(shape.begin(), {columns.dim(0), columns.dim(1) / taps});
  return add_windows(reshape(columns, {shape[0], shape[1], taps, columns.dim(2)}), shape, sliding);
}

Tensor raised(const Tensor& x, double exponent) {
  const Tensor simple = simple_power(x, exponent);
  return simple ? simple : binary(Op::Pow, x, parameter(x, exponent));
}

Tensor norm_of_windows(Call& call) {
  const auto order = static_cast<double>(call.integer("p", 2));
  return raised(reduce_windows(Aggregate::Sum, raised(abs(call[0]), order), pooled_windows(call)), 1 / order);
}

Tensor normalize_locally(Call& call) {
  const Tensor& x = call[0];
  const int64_t size = call.integer("size");
  Sliding sliding{std::vector<Window>(spatial_rank(x) + 1), Integers(x.rank() - 1)};
  // A window that reaches past all channels on both sides gains only zeros.
  const Size taps = std::min<Size>(size, 2 * x.shape()[1] + 1);
  sliding.windows[0] = {.size = taps, .padding = (std::max<int64_t>(taps, 1) - 1) / 2};
  sliding.after[0] = taps / 2;
  const Tensor squares = reduce_windows(Aggregate::Sum, x * x, sliding);
  const Tensor level = squares * parameter(x, call.number("alpha", 1e-4F) / static_cast<double>(size));
  return x / raised(level + call.parameter("bias", 1), call.number("beta", 0.75));
}

Tensor convolve_inputs(Call& call) {
  Tensor y = convolution_of_codes(call);
  if (!y) return convolve(call, call[0], call[1], call.optional(2));
  expect_type(call.name(), "bias", call.optional(2), {y.dtype(), {y.dim(1)}});
  return call.has(2) ? y + per_channel(call[2], y.shape()) : y;
}

std::vector<int> spatial_dims(const Call& call) { return dims_between(2, spatial_rank(call[0]) + 2); }

constexpr Operator kOperators[] = {
    {"Conv", 3, "auto_pad dilations group kernel_shape pads strides", convolve_inputs},
    {"ConvTranspose", 3, "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     convolve_transposed},
    {"CausalConvWithState", 4, "activation dilation", convolve_causally},
    {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", greatest_of_windows},
    {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     [](Call& call) { return average_windows(call[0], pooled_windows(call), call.flag("count_include_pad")); }},
    {"LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", norm_of_windows},
    {"MaxUnpool", 3, "kernel_shape pads strides", unpool, Types::Copied},
    {"Col2Im", 3, "dilations pads strides", columns_to_image},
    {"GlobalAveragePool", 1, "", [](Call& call) { return mean(call[0], spatial_dims(call), true); }},
    {"GlobalMaxPool", 1, "", [](Call& call) { return reduce(Aggregate::Max, call[0], spatial_dims(call), true); }},
    {"GlobalLpPool", 1, "p",
     [](Call& call) {
       return vector_norm(call[0], spatial_dims(call), true, static_cast<double>(call.integer("p", 2)));
     }},
    {"LRN", 1, "alpha beta bias size", normalize_locally},
};

}  // namespace

Tensor convolve(const Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Sliding sliding = windows_over(call, x, kernel_of(call, x, weight));
  // What both ends have is left to the convolution, and the rest is padded first.
  Convolution options = unpadded_convolution(call, sliding);
  Shape shape = x.shape();
  Integers before(2);
  for (int axis = 0; const Window& window : sliding.windows) {
    const Size both = options.padding.emplace_back(std::min<Size>(window.padding, sliding.after[axis]));
    shape[axis + 2] += before.emplace_back(window.padding - both) + sliding.after[axis] - both;
    ++axis;
  }
  return convolution(prim::pad(x, std::move(shape), std::move(before), {x.dtype(), 0}), weight, bias, options);
}

Tensor convolve_bytes(const Call& call, const Tensor& x, const Tensor& fill, const Tensor& weight) {
  if (!fill) return convolve(call, cast(x, DType::I32), weight, {});
  const Sliding sliding = windows_over(call, x, kernel_of(call, x, weight));
  Convolution options = unpadded_convolution(call, sliding);
  options.padding.resize(sliding.windows.size());
  Shape shape = x.shape();
  Integers before(2);
  for (int axis = 0; const Window& window : sliding.windows) {
    shape[axis + 2] += before.emplace_back(window.padding) + sliding.after[axis];
    ++axis;
  }
  // The fill need not be known yet.
  const Tensor padded = prim::pad(binary(Op::Xor, x, fill), std::move(shape), std::move(before), {x.dtype(), 0});
  return convolution(cast(binary(Op::Xor, padded, fill), DType::I32), weight, {}, options);
}

Operators window_operators() { return kOperators; }

}  // namespace tenun::onnx
