// Matrix products, convolutions and pooling.

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pooling.h"

namespace tenun::bridge {
namespace {

/// Each of PyTorch's products takes fixed ranks, and broadcasts no batch.
struct Product {
  std::string_view name;
  int first_rank;
  int second_rank;

  std::pair<Tensor, Tensor> factors(const Call& call, size_t position) const {
    const Tensor a = call.value(position);
    const Tensor b = call.value(position + 1);
    if (a.rank() != first_rank || b.rank() != second_rank || (first_rank == 3 && a.dim(0) != b.dim(0))) {
      throw UsageError("{}: cannot multiply {} by {}: it takes ranks {} and {}, and does not broadcast. Use matmul.",
                       name, a, b, first_rank, second_rank);
    }
    return {a, b};
  }
};

Kernel multiply(Product product) {
  return [product](Call& call) {
    const auto [a, b] = product.factors(call, 0);
    call.give(ops::matmul(product.name, a, b));
  };
}

/// The addend is the first argument, and the factors of both terms are the last two.
void give_added_product(Call& call, std::string_view name, const Tensor& a, const Tensor& b) {
  const auto factor = [&](size_t position) {
    return to_element(call[position].toScalar(), arithmetic_type(a.dtype()));
  };
  call.give(ops::add_matmul(name, call.value(0), a, b, factor(3), factor(4)));
}

Kernel multiply_add(Product product) {
  return [product](Call& call) {
    const auto [a, b] = product.factors(call, 1);
    give_added_product(call, product.name, a, b);
  };
}

/// The batch joins the dimension that is summed over.
void add_summed_products(Call& call) {
  const auto [a, b] = Product{"addbmm", 3, 3}.factors(call, 1);
  if (a.dim(2) != b.dim(1)) throw Unsupported();
  const Tensor rows = ops::flatten_from(ops::transpose(a, 0, 1), 1);
  const Tensor columns = ops::reshape(b, {rows.dim(1), b.dim(2)});
  give_added_product(call, "addbmm", rows, columns);
}

ops::Convolution convolution_options(const Call& call) {
  return {.stride = call.integers(3),
          .padding = call.integers(4),
          .dilation = call.integers(5),
          .groups = call.integer(8),
          .transposed = call.flag(6),
          .output_padding = call.integers(7)};
}

/// A convolution's results are channels last if either operand is.
at::Tensor format_model(const at::Tensor& input, const at::Tensor& weight) {
  return input.suggest_memory_format() == at::MemoryFormat::Contiguous ? weight : input;
}

void convolution(Call& call) {
  call.give_in_format_of(ops::convolution(call.value(0), call.value(1), call.value(2), convolution_options(call)),
                         format_model(call.tensor(0), call.tensor(1)));
}

void convolution_backward(Call& call) {
  const std::vector<bool> mask = call.flags(9);
  const auto [input, weight, bias] = ops::convolution_backward(call.value(0), call.value(1), call.value(2),
                                                               convolution_options(call), {mask[0], mask[1], mask[2]});
  const at::Tensor& model = format_model(call.tensor(1), call.tensor(2));
  call.give_in_format_of(input, model);
  // With any other strides than the weight's own, autograd would copy its gradient.
  weight ? call.give_like(weight, call.tensor(2)) : call.give(weight);
  call.give(bias);
}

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
  const auto per_axis = [&](std::string_view role, std::vector<int64_t> list) {
    if (list.size() == 1) list.resize(axes, list[0]);
    if (std::ssize(list) != axes) throw UsageError("the {} {} must have 1 or {} entries", role, list, axes);
    return list;
  };
  const auto size = per_axis("kernel size", call.integers(position + 1));
  const auto stride = call[position + 2].toListRef().empty() ? size : per_axis("stride", call.integers(position + 2));
  const auto padding = per_axis("padding", call.integers(position + 3));
  const auto dilation = per_axis("dilation", dilated ? call.integers(position + 4) : std::vector<int64_t>{1});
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
void adaptive_max_pool_backward(Call& call) {
  const Shape input = pooled(call, 1, kAxes).shape();
  const Tensor gradient = pooled(call, 0, kAxes);
  const Shape sizes(input.end() - kAxes, input.end());
  call.give_in_format_of(ops::unpool(gradient, call.value(2), sizes, Aggregate::Sum), call.tensor(1));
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

const Operators kOperators = {
    {"dot vdot", multiply({"dot", 1, 1})},
    {"mv", multiply({"mv", 2, 1})},
    {"mm", multiply({"mm", 2, 2})},
    {"bmm", multiply({"bmm", 3, 3})},
    {"addmv", multiply_add({"addmv", 2, 1})},
    {"addmm", multiply_add({"addmm", 2, 2})},
    {"baddbmm", multiply_add({"baddbmm", 3, 3})},
    {"addbmm", add_summed_products},
    {"convolution_overrideable", convolution},
    {"convolution_backward_overrideable", convolution_backward},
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
    {"adaptive_max_pool2d_backward", adaptive_max_pool_backward<2>},
    {"adaptive_max_pool3d_backward", adaptive_max_pool_backward<3>},
    {"max_unpool2d", max_unpool<2>},
    {"max_unpool3d", max_unpool<3>},
};

}  // namespace
}  // namespace tenun::bridge
