#include "ops/sliding.h"

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "pooling";

int first_slid(const Tensor& x, const Sliding& sliding) { return x.rank() - static_cast<int>(sliding.windows.size()); }

Shape result_shape(const Tensor& x, const Sliding& sliding) {
  const int first = first_slid(x, sliding);
  if (first < 0) throw UsageError("{}: {} has too few dimensions for its windows", kName, x);
  Shape shape = x.shape();
  for (int dim = first; dim < x.rank(); ++dim) {
    const Window& window = sliding.windows[dim - first];
    window.check(kName);
    const Size room = window.padding + x.dim(dim) + sliding.after[dim - first] - window.span();
    Size last = sliding.ceil ? ceil_div(room, window.stride) : floor_div(room, window.stride);
    if (sliding.ceil && last * window.stride >= x.dim(dim) + window.padding) --last;
    if (last < 0)
      throw UsageError("{}: a kernel that spans {} does not fit dimension {} of {}", kName, window.span(), dim, x);
    shape[dim] = last + 1;
  }
  return shape;
}

Tensor slide(Aggregate aggregate, const Tensor& x, const std::vector<Window>& windows, Shape result) {
  const int axes = static_cast<int>(windows.size());
  const int first = x.rank() - axes;
  const int indices = x.rank() + axes;
  Contraction contraction{aggregate, {}, {{}}};
  for (int dim = 0; dim < x.rank(); ++dim) {
    contraction.maps[0].push_back(dim < first ? index_map(dim, indices)
                                              : windows[dim - first].map(dim, dim + axes, indices));
  }
  for (const Window& window : windows) contraction.reduced.push_back(window.size);
  return prim::contract(std::move(result), std::move(contraction), x);
}

/// Each element along `dim` is followed by `period - 1` zeros.
Tensor with_zeros_between(const Tensor& x, int dim, int64_t period) {
  const Tensor column = unsqueeze(x, dim + 1);
  Shape spread = column.shape();
  spread[dim + 1] = period;
  Shape joined = x.shape();
  joined[dim] *= period;
  return reshape(prim::pad(column, std::move(spread), Sizes(column.rank()), {x.dtype(), 0}), std::move(joined));
}

}  // namespace

Tensor reduce_windows(Aggregate aggregate, const Tensor& x, const Sliding& sliding) {
  return slide(aggregate, x, sliding.windows, result_shape(x, sliding));
}

Tensor average_windows(const Tensor& x, const Sliding& sliding, bool counts_padding) {
  const Tensor sums = reduce_windows(Aggregate::Sum, x, sliding);
  const int first = first_slid(x, sliding);
  // The divisors are the same windows' sums of ones, over all that counts.
  Shape counted(x.shape().begin() + first, x.shape().end());
  const Shape result(sums.shape().begin() + first, sums.shape().end());
  std::vector<Window> windows = sliding.windows;
  bool clipped = false;
  double taps = 1;
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    Window& window = windows[axis];
    if (counts_padding) {
      counted[axis] += window.padding + sliding.after[axis];
      window.padding = 0;
    }
    clipped = clipped || window.padding > 0 || (result[axis] - 1) * window.stride + window.span() > counted[axis];
    taps *= static_cast<double>(window.size);
  }
  if (!clipped) return sums / taps;
  return sums / slide(Aggregate::Sum, prim::constant(Scalar::from_integer(x.dtype(), 1), counted), windows, result);
}

// With a stride s, position s * q + r gets tap s * t + r of window q - t, for each t. With a stride of 1 and a dilation
// d, position q gets tap t of window q - d * t.
Tensor add_windows(const Tensor& taps, const Shape& shape, const Sliding& sliding) {
  const int axes = static_cast<int>(sliding.windows.size());
  const int first = static_cast<int>(shape.size()) - axes;
  const Shape counts = result_shape(zeros(taps.dtype(), shape), sliding);
  const Shape leading(shape.begin(), shape.begin() + first);
  Shape unfolded = leading;
  for (const Window& window : sliding.windows) unfolded.push_back(window.size);
  Shape expected = leading;
  expected.push_back(element_count({unfolded.begin() + first, unfolded.end()}));
  expected.push_back(element_count({counts.begin() + first, counts.end()}));
  expect_shape(kName, "tensor of taps", taps, expected);
  unfolded.insert(unfolded.end(), counts.begin() + first, counts.end());
  Tensor source = reshape(taps, unfolded);

  const int indices = first + 3 * axes;
  Contraction contraction{Aggregate::Sum, {}, {std::vector(first + 2 * axes, Affine{Sizes(indices)})}};
  std::vector<Affine>& map = contraction.maps[0];
  for (int dim = 0; dim < first; ++dim) map[dim] = index_map(dim, indices);
  Shape split = leading;
  Shape joined = leading;
  Sizes before(first);
  for (int axis = 0; axis < axes; ++axis) {
    Window window = sliding.windows[axis];
    if (window.stride > 1 && window.dilation > 1) {
      source = with_zeros_between(source, first + axis, window.dilation);
      window = {window.span(), window.stride, window.padding};
    }
    const int q = first + 2 * axis;
    const int r = q + 1;
    const int t = first + 2 * axes + axis;
    Sizes& of_tap = map[first + axis].coefficients;
    Sizes& of_window = map[first + axes + axis].coefficients;
    of_tap[t] = window.stride;
    of_tap[r] = 1;
    of_window[q] = 1;
    of_window[t] = -window.dilation;
    contraction.reduced.push_back(ceil_div(window.size, window.stride));
    const Size steps = ceil_div(window.padding + shape[first + axis], window.stride);
    split.insert(split.end(), {steps, window.stride});
    joined.push_back(steps * window.stride);
    before.push_back(-window.padding);
  }
  const Tensor sums = prim::contract(std::move(split), std::move(contraction), source);
  return prim::pad(reshape(sums, std::move(joined)), shape, std::move(before), {sums.dtype(), 0});
}

Tensor label_greatest(const Tensor& x, const Sliding& sliding, const Tensor& labels) {
  Shape shape = result_shape(x, sliding);
  const int first = first_slid(x, sliding);
  Sizes before(x.rank());
  Pooling pooling{sliding.windows};
  for (int dim = first; dim < x.rank(); ++dim) {
    Window& window = pooling.windows[dim - first];
    before[dim] = window.padding;
    window.padding = 0;
    shape[dim] = (shape[dim] - 1) * window.stride + window.span();
  }
  // Where the padding ties with the greatest element, the first one inside wins.
  const Tensor is_inside = prim::pad(prim::constant({DType::Bool, 1}, x.shape()), shape, before, {DType::Bool, 0});
  const Tensor padded = prim::pad(x, shape, before, Scalar::lowest(x.dtype()));
  const Tensor first_inside = max_pool(cast(is_inside, DType::I32), pooling).indices;
  const MaxPooled best = max_pool(padded, pooling);
  const Tensor places =
      where(equal(best.values, prim::constant(Scalar::lowest(x.dtype()))), first_inside, best.indices);
  const Tensor table = prim::pad(labels, {shape.begin() + first, shape.end()}, {before.begin() + first, before.end()},
                                 {labels.dtype(), 0});
  return take_unchecked(flatten(table), 0, places);
}

}  // namespace tenun::ops
