#include "ops/pooling.h"

#include <algorithm>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/contraction_gradient.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

/// The first of the last `axes` dimensions, which are pooled.
int first_pooled(std::string_view name, const ValueType& input, size_t axes) {
  const Shape& shape = input.shape;
  if (shape.size() < axes || std::count(shape.end() - axes, shape.end(), 0) > 0) {
    throw UsageError("{}: the input {} must end in {} dimensions that are not empty", name, input, axes);
  }
  if (input.dtype == DType::Bool) throw UsageError("{}: convert the input {} to a numeric type first", name, input);
  return static_cast<int>(shape.size() - axes);
}

/// A pooling laid over an input that it has been checked against.
class Windows {
 public:
  Windows(std::string_view name, const ValueType& input, const Pooling& pooling)
      : windows_(pooling.windows),
        input_(input.shape),
        result_(input.shape),
        first_(first_pooled(name, input, windows_.size())) {
    for (int dim = first_; dim < rank(); ++dim) {
      result_[dim] = window(dim).count(name, input_, dim, pooling.ceil);
      if (window(dim).padding > window(dim).size / 2) {
        throw UsageError("{}: the padding {} must be at most half of the kernel size {}", name, window(dim).padding,
                         window(dim).size);
      }
    }
  }

  const Shape& result() const { return result_; }

  Contraction contraction(Aggregate aggregate) const {
    const int indices = rank() + axes();
    Contraction contraction{aggregate, {}, {{}}};
    for (int dim = 0; dim < rank(); ++dim) {
      contraction.maps[0].push_back(dim < first_ ? index_map(dim, indices)
                                                 : window(dim).map(dim, dim + axes(), indices));
    }
    for (const Window& window : windows_) contraction.reduced.push_back(window.size);
    return contraction;
  }

  /// Each element's position within the pooled dimensions, in the narrowest type that holds it.
  Tensor plane_positions() const {
    Shape plane = input_;
    std::fill_n(plane.begin(), first_, 1);
    const DType dtype = element_count(plane) < INT32_MAX ? DType::I32 : DType::I64;
    return prim::iota(dtype, std::move(plane));
  }

  /// [..., position...] to [..., window..., tap...], with `fill` in the padding.
  Tensor taps(const Tensor& x, Scalar fill) const {
    Shape padded = x.shape();
    Sizes before(rank());
    for (int dim = first_; dim < rank(); ++dim) {
      before[dim] = window(dim).padding;
      padded[dim] = std::max(before[dim] + input_[dim], (result_[dim] - 1) * window(dim).stride + window(dim).span());
    }
    Shape shape = padded;
    Strides strides = row_major_strides(padded);
    for (int dim = first_; dim < rank(); ++dim) {
      shape[dim] = result_[dim];
      shape.push_back(window(dim).size);
      strides.push_back(strides[dim] * window(dim).dilation);
      strides[dim] *= window(dim).stride;
    }
    return prim::view(prim::pad(x, std::move(padded), std::move(before), fill), std::move(shape), std::move(strides));
  }

  /// [..., window...] to [..., position..., overlap...]: for each position, the values of all the windows that can
  /// cover it, or zero where there is none. Only a dimension whose windows overlap adds a dimension.
  Tensor covering(const Tensor& y) const {
    Shape padded = result_;
    Sizes before(rank());
    for (int dim = first_; dim < rank(); ++dim) {
      before[dim] = ceil_div(window(dim).span(), window(dim).stride) - 1;
      padded[dim] = before[dim] + ceil_div(input_[dim] + window(dim).padding, window(dim).stride);
    }
    const Strides dense = row_major_strides(padded);
    Shape split(padded.begin(), padded.begin() + first_);
    Shape joined = split;
    Strides strides(dense.begin(), dense.begin() + first_);
    for (int dim = first_; dim < rank(); ++dim) {
      split.insert(split.end(), {padded[dim] - before[dim], window(dim).stride});
      strides.insert(strides.end(), {dense[dim], 0});
      joined.push_back((padded[dim] - before[dim]) * window(dim).stride);
    }
    for (int dim = first_; dim < rank(); ++dim) {
      if (before[dim] == 0) continue;
      split.push_back(before[dim] + 1);
      strides.push_back(dense[dim]);
      joined.push_back(before[dim] + 1);
    }
    const Tensor source = prim::pad(y, std::move(padded), std::move(before), {y.dtype(), 0});
    Tensor repeated = reshape(prim::view(source, std::move(split), std::move(strides)), std::move(joined));
    for (int dim = first_; dim < rank(); ++dim) repeated = slice(repeated, dim, window(dim).padding, input_[dim]);
    return repeated;
  }

  /// The divisor of each window, in a shape that broadcasts to the result.
  Tensor divisors(DType dtype, Divisor divisor) const {
    if (divisor.fixed == 0) throw UsageError("avg_pool: the divisor must not be zero");
    if (divisor.fixed) return prim::parameter(Scalar::from_integer(dtype, *divisor.fixed));
    int64_t uniform = 1;
    Tensor clipped;
    for (int dim = first_; dim < rank(); ++dim) {
      const auto [size, stride, padding, dilation] = window(dim);
      if (dilation != 1) throw UsageError("avg_pool: the dilation must be 1, not {}", dilation);
      const int64_t low = divisor.counts_padding ? -padding : Size(0);
      const int64_t high = input_[dim] - low;
      if (low == -padding && (result_[dim] - 1) * stride - padding + size <= high) {
        uniform *= size;
        continue;
      }
      Shape shape(rank() - dim, 1);
      shape[0] = result_[dim];
      const Tensor start = prim::iota(DType::I64, std::move(shape)) * stride - padding;
      const Tensor count = minimum(start + size, constant(start, high)) - maximum(start, constant(start, low));
      clipped = clipped ? clipped * count : count;
    }
    return clipped ? cast(clipped * uniform, dtype) : prim::constant(Scalar::from_integer(dtype, uniform));
  }

 private:
  int rank() const { return static_cast<int>(input_.size()); }
  int axes() const { return rank() - first_; }
  const Window& window(int dim) const { return windows_[dim - first_]; }

  std::vector<Window> windows_;
  Shape input_;
  Shape result_;
  int first_;
};

/// `x` with dimensions of size 1 appended.
Tensor with_rank(const Tensor& x, int rank) {
  Shape shape = x.shape();
  shape.resize(rank, 1);
  return reshape(x, std::move(shape));
}

/// The indices of a max pooling, from the elements [..., window..., tap...] and their positions.
Tensor winners(const Tensor& tap, const Tensor& position, const Tensor& greatest) {
  // The least key wins. A NaN's is the complement of its position, which is negative and least for the last.
  const Tensor otherwise = where(is_nan(tap), ~position, prim::constant(Scalar::highest(position.dtype())));
  const Tensor keys = where(equal(tap, with_rank(greatest, tap.rank())), position, otherwise);
  const Tensor key = reduce(Aggregate::Min, keys, dims_between(greatest.rank(), tap.rank()), false);
  return cast(maximum(key, ~key), DType::I64);
}

/// The plain pooling that takes `input` to `result`, if each size divides evenly.
std::optional<Pooling> even_pooling(const Shape& input, const Shape& result, int first) {
  Pooling pooling;
  for (size_t dim = first; dim < input.size(); ++dim) {
    if (input[dim] % result[dim] != 0) return std::nullopt;
    pooling.windows.push_back({.size = input[dim] / result[dim], .stride = input[dim] / result[dim]});
  }
  return pooling;
}

/// The first position of each of `count` adaptive windows over `length`, and the position after its last.
std::pair<Tensor, Tensor> adaptive_bounds(int64_t length, int64_t count) {
  const Tensor scaled = prim::iota(DType::I64, {count}) * length;
  return {scaled / count, (scaled + (length + count - 1)) / count};
}

/// The positions [window, tap] of `count` adaptive windows over `length`. A narrower one repeats its last, or else ends
/// in -1.
Tensor adaptive_taps(int64_t length, int64_t count, bool repeats) {
  const int64_t widest = ceil_div(length + count - std::gcd(length, count), count);
  const auto [start, end] = adaptive_bounds(length, count);
  const Tensor reached = unsqueeze(start, 1) + prim::iota(DType::I64, {widest});
  const Tensor last = unsqueeze(end - 1, 1);
  return where(reached <= last, reached, repeats ? last : constant(reached, -1));
}

/// Sums `count` adaptive windows along `dim`. Position p lies in window w of n over l exactly when position w lies in
/// window p of l over n, so this is its own gradient.
Tensor adaptive_sums(const Tensor& x, int dim, int64_t count) {
  return sum(take_unchecked(x, dim, adaptive_taps(x.dim(dim), count, false)), {dim + 1}, false);
}

/// Divides by the size of each adaptive window along `dim`.
Tensor adaptive_shares(const Tensor& y, int dim, int64_t length) {
  const auto [start, end] = adaptive_bounds(length, y.dim(dim));
  return y / with_rank(cast(end - start, y.dtype()), y.rank() - dim);
}

/// The I64 starts of `count` windows for each `phase`, along its last dimension.
Tensor fractional_starts(const Tensor& phase, Size count, Size last_start) {
  const Tensor number = prim::iota(DType::I64, {count});
  const Tensor spacing = size_constant(phase, last_start) / size_constant(phase, count - 1);
  const Tensor start =
      cast((cast(number, phase.dtype()) + phase) * spacing, DType::I64) - cast(phase * spacing, DType::I64);
  return where(number < size_constant(number, count - 1), start, size_constant(number, last_start));
}

}  // namespace

MaxPooled max_pool(const Tensor& input, const Pooling& pooling) {
  const Windows windows("max_pool", input.type(), pooling);
  const Tensor x = widen(input);
  const Tensor greatest = prim::contract(windows.result(), windows.contraction(Aggregate::Max), x);

  const Tensor plane = windows.plane_positions();
  const Tensor position = windows.taps(plane, Scalar::highest(plane.dtype()));
  const Tensor tap = windows.taps(x, Scalar::lowest(x.dtype()));
  return {cast(greatest, input.dtype()), winners(tap, position, greatest)};
}

Tensor max_pool_backward(const Tensor& gradient, const Tensor& indices, const ValueType& input,
                         const Pooling& pooling) {
  constexpr std::string_view kName = "max_pool_backward";
  const Windows windows(kName, input, pooling);
  expect_type(kName, "gradient", gradient, {input.dtype, windows.result()});
  expect_type(kName, "tensor of indices", indices, {DType::I64, windows.result()});
  const Tensor plane = windows.plane_positions();
  const Tensor winner = windows.covering(cast(indices, plane.dtype()));
  const Tensor dy = windows.covering(widen(gradient));
  const Tensor shares = where(equal(winner, with_rank(plane, dy.rank())), dy, constant(dy, 0));
  return cast(sum(shares, dims_between(gradient.rank(), dy.rank()), false), input.dtype);
}

Tensor average_pool(const Tensor& input, const Pooling& pooling, Divisor divisor) {
  if (input.dtype() != DType::I64) expect_float("avg_pool", "input", input);
  const Windows windows("avg_pool", input.type(), pooling);
  const Tensor sums = prim::contract(windows.result(), windows.contraction(Aggregate::Sum), widen(input));
  return cast(sums / windows.divisors(sums.dtype(), divisor), input.dtype());
}

Tensor average_pool_backward(const Tensor& gradient, const ValueType& input, const Pooling& pooling, Divisor divisor) {
  const Windows windows("avg_pool_backward", input, pooling);
  expect_type("avg_pool_backward", "gradient", gradient, {input.dtype, windows.result()});
  const Tensor dy = widen(gradient);
  const Tensor shares = dy / windows.divisors(dy.dtype(), divisor);
  return cast(contraction_gradient(windows.contraction(Aggregate::Sum), 0, input.shape, shares), input.dtype);
}

Tensor adaptive_average_pool(const Tensor& input, const Shape& sizes) {
  expect_float("adaptive_avg_pool", "input", input);
  const int first = first_pooled("adaptive_avg_pool", input.type(), sizes.size());
  Shape shape = input.shape();
  std::ranges::copy(sizes, shape.begin() + first);
  if (element_count(shape) == 0) return zeros(input.dtype(), shape);
  if (const auto even = even_pooling(input.shape(), shape, first)) return average_pool(input, *even, {});
  Tensor y = widen(input);
  for (int dim = first; dim < input.rank(); ++dim) {
    y = adaptive_shares(adaptive_sums(y, dim, shape[dim]), dim, input.dim(dim));
  }
  return cast(y, input.dtype());
}

Tensor adaptive_average_pool_backward(const Tensor& gradient, const ValueType& input, int axes) {
  constexpr std::string_view kName = "adaptive_avg_pool_backward";
  const int first = first_pooled(kName, input, axes);
  Shape shape = gradient.shape();
  shape.resize(input.shape.size());
  std::copy_n(input.shape.begin(), first, shape.begin());
  expect_type(kName, "gradient", gradient, {input.dtype, shape});
  if (gradient.elements() == 0) return zeros(input.dtype, input.shape);
  if (const auto even = even_pooling(input.shape, shape, first))
    return average_pool_backward(gradient, input, *even, {});
  Tensor dx = widen(gradient);
  for (int dim = first; dim < gradient.rank(); ++dim) {
    dx = adaptive_sums(adaptive_shares(dx, dim, input.shape[dim]), dim, input.shape[dim]);
  }
  return cast(dx, input.dtype);
}

MaxPooled adaptive_max_pool(const Tensor& input, const Shape& sizes) {
  expect_float("adaptive_max_pool", "input", input);
  const int first = first_pooled("adaptive_max_pool", input.type(), sizes.size());
  Shape shape = input.shape();
  std::ranges::copy(sizes, shape.begin() + first);
  if (element_count(shape) == 0) return {zeros(input.dtype(), shape), zeros(DType::I64, shape)};
  if (const auto even = even_pooling(input.shape(), shape, first)) return max_pool(input, *even);
  const size_t axes = sizes.size();
  Tensor position = zeros(DType::I64, {});
  for (size_t axis = 0; axis < axes; ++axis) {
    const Size length = input.shape()[first + axis];
    const Tensor taps = adaptive_taps(length, sizes[axis], true);
    Shape spread(2 * axes, 1);
    spread[axis] = taps.dim(0);
    spread[axes + axis] = taps.dim(1);
    position = position * static_cast<double>(length) + reshape(taps, std::move(spread));
  }
  const Tensor tap = take_unchecked(flatten_from(widen(input), first), first, position);
  const Tensor greatest = reduce(Aggregate::Max, tap, dims_between(input.rank(), tap.rank()), false);
  return {cast(greatest, input.dtype()), winners(tap, position, greatest)};
}

MaxPooled fractional_max_pool(const Tensor& input, const Shape& window, const Shape& sizes, const Tensor& phases) {
  constexpr std::string_view kName = "fractional_max_pool";
  const int first = first_pooled(kName, input.type(), sizes.size());
  const int axes = input.rank() - first;
  Tensor position = zeros(DType::I64, {});
  for (int axis = 0; axis < axes; ++axis) {
    const Size length = input.dim(first + axis);
    const Size last_start = length - window[axis];
    const Tensor starts = fractional_starts(slice(phases, -1, axis, 1), sizes[axis], last_start);
    Shape spread(input.shape().begin(), input.shape().begin() + first);
    spread.resize(first + 2 * axes, 1);
    spread[first + axis] = sizes[axis];
    const Tensor taps = with_rank(prim::iota(DType::I64, {window[axis]}), axes - axis);
    position = position * size_constant(position, length) +
               reshape(check_indices(kName, starts, 0, last_start + 1), spread) + taps;
  }
  const Tensor tap =
      reshape(prim::gather(flatten_from(widen(input), first), flatten_from(position, first), first), position.shape());
  const Tensor greatest = reduce(Aggregate::Max, tap, dims_between(input.rank(), tap.rank()), false);
  return {cast(greatest, input.dtype()), winners(tap, position, greatest)};
}

Tensor unpool(const Tensor& values, const Tensor& indices, const Shape& sizes, Aggregate aggregate) {
  expect_type("unpool", "tensor of indices", indices, {DType::I64, values.shape()});
  const int first = values.rank() - static_cast<int>(sizes.size());
  Shape shape = values.shape();
  std::ranges::copy(sizes, shape.begin() + first);
  const Tensor planes = flatten_from(zeros(values.dtype(), shape), first);
  return reshape(scatter(planes, first, flatten_from(indices, first), flatten_from(values, first), aggregate), shape);
}

}  // namespace tenun::ops
