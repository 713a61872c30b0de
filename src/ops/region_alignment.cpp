// A bin is a weighted sum of pixels, and a weight is the product of one for the row and one for the column. The input
// is a table with a row of channels for each pixel, so every tap moves whole vectors.

#include "ops/region_alignment.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {
namespace {

constexpr std::string_view kName = "region alignment";

/// How the regions are cut along one axis. Each is [regions, 1, 1, 1].
struct Bins {
  Tensor start;
  Tensor size;
  Tensor samples;
};

/// What the bins read along one axis. Each is [regions, bins, taps].
struct Taps {
  Tensor pixels;  ///< -1 where a tap reads nothing.
  Tensor weights;
  Tensor is_used;  ///< A region may have fewer samples than the largest.
};

Bins bins_along(const Tensor& boxes, int axis, int64_t count, const RegionAlignment& options) {
  const Tensor corners = boxes * parameter(boxes, options.scale) - (options.half_pixel ? 0.5 : 0.0);
  const auto corner = [&](int column) { return reshape(select(corners, 1, column), {boxes.dim(0), 1, 1, 1}); };
  const Tensor extent = corner(axis + 2) - corner(axis);
  const Tensor size = (options.half_pixel ? extent : maximum(extent, constant(extent, 1))) / static_cast<double>(count);
  const Tensor given = expand(constant(size, static_cast<double>(options.samples)), size.shape());
  return {corner(axis), size, options.samples > 0 ? given : round_with(Op::Ceil, size)};
}

/// Room for the samples of any bin. It is a power of two or one and a half times that, so few graphs serve all boxes.
int64_t room_for_samples(const Bins& rows, const Bins& columns, const RegionAlignment& options) {
  constexpr float kMaxSamples = 4096;
  auto most = static_cast<float>(options.samples);
  if (options.samples <= 0) {
    const Tensor greatest = reduce(Aggregate::Max, maximum(rows.samples, columns.samples), row_major(4), false);
    GraphBuilder::read(cast(greatest, DType::F32), std::as_writable_bytes(std::span(&most, 1)));
  }
  if (!(most <= kMaxSamples))
    throw UsageError("a region needs {} samples a bin, and at most {} are taken", most, kMaxSamples);
  if (options.samples > 0) return options.samples;
  const auto needed = static_cast<uint64_t>(std::max(most, 1.0F));
  return round_up(static_cast<int64_t>(needed), std::max<int64_t>(static_cast<int64_t>(std::bit_floor(needed)) / 2, 1));
}

/// Each sample reads the two pixels around it.
Taps taps_of_samples(const Bins& bins, int64_t count, int64_t samples, Size length) {
  const Shape shape{bins.start.dim(0), count, samples, 2};
  const auto along = [&](int dim) { return cast(positions(DType::I32, shape, dim), bins.start.dtype()); };
  const Tensor point = bins.start + along(1) * bins.size + (along(2) + 0.5) * bins.size / bins.samples;
  const Tensor end = cast(size_parameter(length), point.dtype());
  const Tensor is_used = along(2) < bins.samples;
  const Tensor reads = is_used & (point >= constant(point, -1)) & (point <= end);
  const Tensor inside = clamp(point, constant(point, 0), end - 1);
  const Tensor pixel = round_with(Op::Floor, inside) + along(3);
  return {flatten_from(cast(where(reads, minimum(pixel, end - 1), constant(point, -1)), DType::I32), 2),
          flatten_from(where(reads, 1.0 - abs(pixel - inside), constant(point, 0)), 2), flatten_from(is_used, 2)};
}

/// Samples that are at most a pixel apart read one stretch of pixels, each of which then needs only one tap.
Taps merged(const Taps& taps, int64_t samples) {
  const Tensor is_read = taps.pixels >= constant(taps.pixels, 0);
  const Tensor first = reduce(Aggregate::Min, where(is_read, taps.pixels, constant(taps.pixels, 1 << 30)), {2}, true);
  // Rounding may spread the samples over one pixel more.
  const Tensor stretch = first + prim::iota(DType::I32, {samples + 2});
  const Tensor meets = equal(unsqueeze(taps.pixels, 2), unsqueeze(stretch, 3));
  const Tensor is_used = reduce(Aggregate::Max, meets, {3}, false);
  const Tensor weights = sum(where(meets, unsqueeze(taps.weights, 2), constant(taps.weights, 0)), {3}, false);
  return {where(is_used, stretch, constant(stretch, -1)), weights, is_used};
}

/// What the bins read along both axes: [regions, bins down, bins across, taps down, taps across, 1].
struct Stencil {
  Stencil(const Shape& input, const Tensor& boxes, const Tensor& images, const RegionAlignment& options) {
    const Bins vertical = bins_along(boxes, 1, options.height, options);
    const Bins horizontal = bins_along(boxes, 0, options.width, options);
    const int64_t samples = room_for_samples(vertical, horizontal, options);
    const bool merges = options.samples <= 0 && options.aggregate == Aggregate::Sum && samples > 2;
    const auto taps_of = [&](const Bins& bins, int64_t count, Size length) {
      const Taps taps = taps_of_samples(bins, count, samples, length);
      return merges ? merged(taps, samples) : taps;
    };
    const Taps rows = taps_of(vertical, options.height, input[2]);
    const Taps columns = taps_of(horizontal, options.width, input[3]);
    const auto down = [](const Tensor& x) { return reshape(x, {x.dim(0), x.dim(1), 1, x.dim(2), 1, 1}); };
    const auto across = [](const Tensor& x) { return reshape(x, {x.dim(0), 1, x.dim(1), 1, x.dim(2), 1}); };

    const DType index = input[0] * input[2] * input[3] <= INT32_MAX ? DType::I32 : DType::I64;
    const auto times = [&](const Tensor& x, Size size) { return cast(x, index) * cast(size_parameter(size), index); };
    const Tensor image = reshape(check_indices(kName, images, 0, input[0]), {images.elements(), 1, 1, 1, 1, 1});
    const Tensor row = cast(down(rows.pixels), index);
    const Tensor column = cast(across(columns.pixels), index);
    const Tensor place = times(times(image, input[2]) + row, input[3]) + column;
    places = select(where(minimum(row, column) < constant(row, 0), constant(place, -1), place), 5, 0);
    weights = down(rows.weights) * across(columns.weights);
    is_used = down(rows.is_used) & across(columns.is_used);
    const Tensor one = constant(boxes, 1);
    divisors = maximum(vertical.samples, one) * maximum(horizontal.samples, one);
  }

  Tensor places;  ///< Rows of the table, or -1. It lacks the last dimension.
  Tensor weights;
  Tensor is_used;
  Tensor divisors;  ///< [regions, 1, 1, 1]
};

Shape checked_result(const ValueType& input, const Tensor& boxes, const Tensor& images,
                     const RegionAlignment& options) {
  if (input.shape.size() != 4 || !is_float(input.dtype))
    throw UsageError("{}: the input {} must be floats of [batch, channels, rows, columns]", kName, input);
  if (options.height < 0 || options.width < 0)
    throw UsageError("{}: cannot make {} by {} bins", kName, options.height, options.width);
  expect_type(kName, "list of boxes", boxes, {input.dtype, {images.elements(), 4}});
  return {images.elements(), input.shape[1], options.height, options.width};
}

}  // namespace

Tensor align_regions(const Tensor& x, const Tensor& boxes, const Tensor& images, const RegionAlignment& options) {
  const Shape shape = checked_result(x.type(), boxes, images, options);
  if (element_count(shape) == 0 || x.elements() == 0) return zeros(x.dtype(), shape);
  const Stencil stencil(x.shape(), widen(boxes), images, options);
  const Tensor table = reshape(permute(x, {0, 2, 3, 1}), {x.dim(0) * x.dim(2) * x.dim(3), x.dim(1)});
  const Tensor terms = widen(take_unchecked(table, 0, stencil.places)) * stencil.weights;
  Tensor bins;
  if (options.aggregate == Aggregate::Sum) {
    bins = sum(terms, {3, 4}, false) / stencil.divisors;
  } else {
    const Tensor none = prim::constant(Scalar::lowest(terms.dtype()));
    const Tensor greatest = reduce(Aggregate::Max, where(stencil.is_used, terms, none), {3, 4}, false);
    bins = where(equal(greatest, none), constant(terms, 0), greatest);
  }
  return permute(cast(bins, x.dtype()), {0, 3, 1, 2});
}

Tensor align_regions_backward(const Tensor& gradient, const Shape& shape, const Tensor& boxes, const Tensor& images,
                              const RegionAlignment& options) {
  expect_shape(kName, "gradient", gradient, checked_result({gradient.dtype(), shape}, boxes, images, options));
  if (gradient.elements() == 0 || element_count(shape) == 0) return zeros(gradient.dtype(), shape);
  const Stencil stencil(shape, widen(boxes), images, options);
  const Tensor means = permute(widen(gradient), {0, 2, 3, 1}) / stencil.divisors;
  const Tensor shares = unsqueeze(unsqueeze(means, 3), 3) * stencil.weights;
  const Tensor none = zeros(shares.dtype(), {shape[0] * shape[2] * shape[3], shape[1]});
  const Tensor table = put_unchecked(none, 0, stencil.places, shares, Aggregate::Sum);
  return permute(reshape(cast(table, gradient.dtype()), {shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
}

}  // namespace tenun::ops
