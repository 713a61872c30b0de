// Pooling.

#include "ops/pooling.h"

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "ops/sliding.h"

namespace tenun::bridge {
namespace {

/// The input of a pooling over `axes` dimensions.
Tensor pooled(const Call& call, size_t position, int axes) {
  Tensor input = call.value(position);
  if (input.rank() != axes + 1 && input.rank() != axes + 2) {
    throw UsageError("the input {} must have {} dimensions, or {} with a batch", input, axes + 1, axes + 2);
  }
  return input;
}

/// The options that follow a pooling's input, which is at `position`.
ops::Pooling pooling_options(const Call& call, size_t position, int axes, bool dilated) {
  if (const at::Tensor& input = call.tensor(position); input.size(-axes - 1) == 0) {
    throw UsageError("the input {} has no channels; only its batch may be empty", describe(input));
  }
  const auto per_axis = [&](std::string_view role, Sizes list) {
    if (list.size() == 1) list.resize(axes, list[0]);
    if (std::ssize(list) != axes) throw UsageError("the {} {} must have 1 or {} entries", role, list, axes);
    return list;
  };
  const auto size = per_axis("kernel size", call.integers(position + 1));
  const auto stride = call[position + 2].toListRef().empty() ? size : per_axis("stride", call.integers(position + 2));
  const auto padding = per_axis("padding", call.integers(position + 3));
  const auto dilation = per_axis("dilation", dilated ? call.integers(position + 4) : Sizes{1});
  ops::Pooling pooling{.windows = {}, .ceil = call.flag(position + 4 + dilated)};
  for (int axis = 0; axis < axes; ++axis) {
    pooling.windows.push_back({size[axis], stride[axis], padding[axis], dilation[axis]});
  }
  return pooling;
}

ops::Divisor divisor_of(const Call& call, size_t position) {
  return {call.flag(position), call[position + 1].toOptional<int64_t>()};
}

template <int kAxes>
void max_pool(Call& call) {
  const Tensor input = pooled(call, 0, kAxes);
  const auto [values, indices] = ops::max_pool(input, pooling_options(call, 0, kAxes, true));
  call.give_in_format_of(values, call.tensor(0));
  call.give_in_format_of(indices, call.tensor(0));
}

template <int kAxes>
void max_pool_backward(Call& call) {
  const ValueType input = pooled(call, 1, kAxes).type();
  const ops::Pooling pooling = pooling_options(call, 1, kAxes, true);
  call.give_in_format_of(ops::max_pool_backward(call.value(0), call.value(7), input, pooling), call.tensor(1));
}

template <int kAxes>
void average_pool(Call& call) {
  const Tensor input = pooled(call, 0, kAxes);
  const ops::Pooling pooling = pooling_options(call, 0, kAxes, false);
  for (int axis = 0; kAxes == 3 && axis < kAxes; ++axis) {
    if (input.dim(axis - kAxes) >= pooling.windows[axis].size) continue;
    throw UsageError("the input {} is smaller than the kernel, which PyTorch refuses in three dimensions", input);
  }
  call.give_in_format_of(ops::average_pool(input, pooling, divisor_of(call, 5)), call.tensor(0));
}

template <int kAxes>
void average_pool_backward(Call& call) {
  const ValueType input = pooled(call, 1, kAxes).type();
  const ops::Pooling pooling = pooling_options(call, 1, kAxes, false);
  call.give_in_format_of(ops::average_pool_backward(call.value(0), input, pooling, divisor_of(call, 6)),
                         call.tensor(1));
}

template <int kAxes>
void adaptive_average_pool(Call& call) {
  const Shape sizes = call.integers(1);
  if (sizes.size() != kAxes) throw UsageError("the output size {} must have {} entries", sizes, kAxes);
  call.give_in_format_of(ops::adaptive_average_pool(pooled(call, 0, kAxes), sizes), call.tensor(0));
}

template <int kAxes>
void adaptive_average_pool_backward(Call& call) {
  const ValueType input = pooled(call, 1, kAxes).type();
  call.give_in_format_of(ops::adaptive_average_pool_backward(call.value(0), input, kAxes), call.tensor(1));
}

template <int kAxes>
void adaptive_max_pool(Call& call) {
  const Shape sizes = call.integers(1);
  if (sizes.size() != kAxes) throw UsageError("the output size {} must have {} entries", sizes, kAxes);
  const auto [values, indices] = ops::adaptive_max_pool(pooled(call, 0, kAxes), sizes);
  call.give_in_format_of(values, call.tensor(0));
  call.give_in_format_of(indices, call.tensor(0));
}

template <int kAxes>
void fractional_max_pool(Call& call) {
  const Tensor input = pooled(call, 0, kAxes);
  const Shape window = call.integers(1);
  const Shape sizes = call.integers(2);
  const ValueType expected{input.dtype(),
                           {input.rank() == kAxes + 1 ? Size(1) : input.dim(0), input.dim(-kAxes - 1), kAxes}};
  bool is_valid = is_float(input.dtype()) && !is_half(input.dtype()) && expected.shape[1] > 0 &&
                  call.value(3).type() == expected && window.size() == kAxes && sizes.size() == kAxes;
  constexpr int kSpare = kAxes == 3 ? 1 : 0;  // What PyTorch demands.
  for (int axis = 0; is_valid && axis < kAxes; ++axis)
    is_valid =
        window[axis] > 0 && sizes[axis] > 0 && sizes[axis] + window[axis] - 1 + kSpare <= input.dim(axis - kAxes);
  if (!is_valid) throw Unsupported();
  // In two dimensions, PyTorch draws for the width first.
  Tensor phases = kAxes == 2 ? ops::flip(call.value(3), 2) : call.value(3);
  if (input.rank() == kAxes + 1) phases = ops::select(phases, 0, 0);
  const auto [values, indices] = ops::fractional_max_pool(input, window, sizes, phases);
  call.give(values);
  call.give(indices);
}

/// For a max pooling whose indices are the last argument.
template <int kAxes>
void scatter_to_winners(Call& call) {
  const Shape input = pooled(call, 1, kAxes).shape();
  const Tensor gradient = pooled(call, 0, kAxes);
  const Shape sizes(input.end() - kAxes, input.end());
  call.give_in_format_of(ops::unpool(gradient, call.value(call.size() - 1), sizes, Aggregate::Sum), call.tensor(1));
}

template <int kAxes>
void max_unpool(Call& call) {
  const Tensor values = pooled(call, 0, kAxes);
  const Shape sizes = call.integers(2);
  const auto is_positive = [](int64_t stride) { return stride > 0; };
  const Shape strides = call.integers(3);
  const bool has_windows = kAxes == 2 || (strides.size() == 3 && call.integers(4).size() == 3);
  if (!is_float(values.dtype()) || values.elements() == 0 || sizes.size() != kAxes || !has_windows ||
      !std::ranges::all_of(strides, is_positive)) {
    throw Unsupported();
  }
  call.give_in_format_of(ops::unpool(values, call.value(1), sizes, Aggregate::Assign), call.tensor(0));
}

void fold(Call& call) {
  const Tensor columns = call.value(0);
  const std::array lists = {call.integers(1), call.integers(2), call.integers(3), call.integers(4), call.integers(5)};
  const auto& [image, kernel, dilation, padding, stride] = lists;
  const bool has_pairs = std::ranges::all_of(lists, [](const Sizes& list) { return list.size() == 2; });
  const bool has_rank = columns.rank() == 2 || columns.rank() == 3;
  if (!has_pairs || !has_rank || !is_float(columns.dtype())) throw Unsupported();
  Shape shape(columns.shape().begin(), columns.shape().end() - 1);
  ops::Sliding sliding{{}, padding};
  for (int axis = 0; axis < 2; ++axis) {
    sliding.windows.push_back({kernel[axis], stride[axis], padding[axis], dilation[axis]});
    sliding.windows.back().check("fold");
  }
  const Size taps = element_count(kernel);
  if (shape.back() == 0 || shape.back() % taps != 0 || std::ranges::min(image) < 1) throw Unsupported();
  shape.back() /= taps;
  Shape by_channel = shape;
  by_channel.insert(by_channel.end(), {taps, columns.shape().back()});
  shape.insert(shape.end(), image.begin(), image.end());
  call.give(
      prim::cast(ops::add_windows(ops::reshape(ops::widen(columns), by_channel), shape, sliding), columns.dtype()));
}

const Operators kOperators = {
    {"col2im", fold},
    {"max_pool2d_with_indices", max_pool<2>},
    {"max_pool3d_with_indices", max_pool<3>},
    {"max_pool2d_with_indices_backward", max_pool_backward<2>},
    {"max_pool3d_with_indices_backward", max_pool_backward<3>},
    {"avg_pool2d", average_pool<2>},
    {"avg_pool3d", average_pool<3>},
    {"avg_pool2d_backward", average_pool_backward<2>},
    {"avg_pool3d_backward", average_pool_backward<3>},
    {"_adaptive_avg_pool2d", adaptive_average_pool<2>},
    {"_adaptive_avg_pool3d", adaptive_average_pool<3>},
    {"_adaptive_avg_pool2d_backward", adaptive_average_pool_backward<2>},
    {"_adaptive_avg_pool3d_backward", adaptive_average_pool_backward<3>},
    {"adaptive_max_pool2d", adaptive_max_pool<2>},
    {"adaptive_max_pool3d", adaptive_max_pool<3>},
    {"adaptive_max_pool2d_backward fractional_max_pool2d_backward", scatter_to_winners<2>},
    {"adaptive_max_pool3d_backward fractional_max_pool3d_backward", scatter_to_winners<3>},
    {"fractional_max_pool2d", fractional_max_pool<2>},
    {"fractional_max_pool3d", fractional_max_pool<3>},
    {"max_unpool2d", max_unpool<2>},
    {"max_unpool3d", max_unpool<3>},
};

}  // namespace
}  // namespace tenun::bridge
