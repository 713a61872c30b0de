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

Tensor add_windows(const Tensor& taps, const Shape& shape, const Sliding& sliding) {
  // Read as the windows would read them, a value's own positions say where each tap belongs.
  const int first = static_cast<int>(shape.size() - sliding.windows.size());
  const Tensor base = zeros(taps.dtype(), shape);
  const Shape counts = result_shape(base, sliding);
  const Shape plane(shape.begin() + first, shape.end());
  Shape padded = plane;
  Sizes before;
  for (size_t axis = 0; axis < plane.size(); ++axis) {
    padded[axis] += before.emplace_back(sliding.windows[axis].padding) + sliding.after[axis];
  }
  Shape read(2 * plane.size());
  Strides strides(read.size());
  const Strides dense = row_major_strides(padded);
  for (size_t axis = 0; axis < plane.size(); ++axis) {
    const Window& window = sliding.windows[axis];
    read[axis] = window.size;
    read[plane.size() + axis] = counts[first + axis];
    strides[axis] = element_count({dense[axis], window.dilation});
    strides[plane.size() + axis] = element_count({dense[axis], window.stride});
  }
  const Tensor table = prim::pad(prim::iota(DType::I64, plane), padded, before, Scalar::from_integer(DType::I64, -1));
  const auto middle = read.begin() + std::ssize(plane);
  const Shape matrix{element_count({read.begin(), middle}), element_count({middle, read.end()})};
  Shape rows(shape.begin(), shape.begin() + first);
  Shape expected = rows;
  expected.insert(expected.end(), matrix.begin(), matrix.end());
  expect_shape(kName, "tensor of taps", taps, expected);
  rows.push_back(element_count(plane));
  const Tensor places = reshape(prim::view(table, read, strides), matrix);
  return reshape(put_unchecked(reshape(base, rows), first, places, taps, Aggregate::Sum), shape);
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
