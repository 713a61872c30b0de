// Padding, resizing and sampling of signals, images and volumes.

#include <ATen/native/UpSample.h>

#include <algorithm>
#include <cmath>

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/grid_sampling.h"
#include "ops/padding.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

/// Whether no size is zero but those of the first `batches` dimensions.
bool is_filled(const Shape& shape, size_t batches) {
  return std::ranges::all_of(std::span(shape).subspan(batches), [](int64_t size) { return size > 0; });
}

/// The gradient's arguments are those of the padding, after the gradient itself.
template <ops::Border kBorder, int kAxes, bool kIsGradient>
void pad(Call& call) {
  const at::Tensor& input = call.tensor(kIsGradient);
  const Sizes pads = call.integers(kIsGradient + 1);
  const int64_t batches = input.dim() - kAxes - 1;
  Tensor x = call.value(0);
  if (pads.size() != 2 * kAxes || batches < 0 || batches > 1 || !is_filled(to_sizes(input.sizes()), batches) ||
      computable(x.dtype()) == DType::Bool || x.rank() != input.dim()) {
    throw Unsupported();
  }
  for (int axis = 0; axis < kAxes; ++axis) {
    const int64_t size = input.size(-1 - axis);
    const int64_t before = pads[2 * axis];
    const int64_t after = pads[2 * axis + 1];
    const int64_t most = kBorder == ops::Border::Reflect ? size - 1 : kMaxElements;
    if (std::max(before, after) > most || std::min(before, after) < -most || size + before + after < 1) {
      throw Unsupported();
    }
    x = (kIsGradient ? ops::pad_border_gradient : ops::pad_border)(x, -1 - axis, before, after, kBorder);
  }
  if (kIsGradient && !has_shape(input, x.shape())) throw Unsupported();
  call.give_in_format_of(x, input);
}

enum class Method : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic, Lanczos, Area };

/// One dimension of a resizing.
struct Stretch {
  int64_t from;
  int64_t to;
  std::optional<double> factor;
  bool aligns_corners;

  double growth() const { return factor > 0 ? *factor : static_cast<double>(to) / static_cast<double>(from); }
};

/// OpenCV's `INTER_AREA` takes means over areas unless some axis `grows`. Then it blends two neighbours along each.
ops::Resampling area_resampling(const Stretch& stretch, bool grows) {
  const double width = 1 / stretch.growth();
  ops::Resampling result{.coordinates = {}};
  if (!grows) result = {.coordinates = {}, .filter = ops::Filter::Area, .stretch = width, .excludes_outside = true};
  for (int64_t position = 0; position < stretch.to; ++position) {
    const double start = static_cast<double>(position) * width;
    const double first = std::floor(start);
    const double beyond = std::max(0.0, static_cast<double>(position + 1) - (first + 1) * stretch.growth());
    const auto share = static_cast<float>(beyond);
    result.coordinates.push_back(grows ? first + (share - std::floor(share)) : start + (width - 1) / 2);
  }
  return result;
}

/// PyTorch computes coordinates in `Real`, and its rounding decides which neighbour is nearest. Where its kernels
/// disagree with each other, the choice among them is left to it.
template <typename Real>
ops::Resampling resampling_of(Method method, const Stretch& stretch) {
  const auto [from, to, factor, aligns_corners] = stretch;
  const Real scale = at::native::area_pixel_compute_scale<Real>(from, to, aligns_corners, factor);
  const bool is_nearest = method == Method::Nearest || method == Method::NearestExact;
  const bool is_cubic = method == Method::Cubic || method == Method::SmoothCubic;
  const bool is_smooth = method == Method::SmoothLinear || method == Method::SmoothCubic || method == Method::Lanczos;
  ops::Resampling result{{}, is_nearest ? ops::Filter::Nearest : is_cubic ? ops::Filter::Cubic : ops::Filter::Linear};
  if (method == Method::Lanczos) result.filter = ops::Filter::Lanczos;
  if (is_smooth) result = {{}, result.filter, -0.5, std::max<double>(scale, 1), true};
  const bool is_unshifted = method == Method::Nearest || (aligns_corners && !is_smooth);
  for (int64_t position = 0; position < to; ++position) {
    const Real coordinate = at::native::area_pixel_compute_source_index(scale, position, is_unshifted, /*cubic=*/true);
    if (!is_nearest) {
      result.coordinates.push_back(coordinate);
      continue;
    }
    const auto nearest = (is_unshifted ? at::native::nearest_idx : at::native::nearest_exact_idx);
    const int64_t source = nearest(position, from, to, factor);
    const auto rounded = static_cast<int64_t>(static_cast<float>(coordinate + (is_unshifted ? 0 : 0.5)));
    if (source != std::min(rounded, from - 1)) throw Unsupported();
    result.coordinates.push_back(static_cast<double>(source));
  }
  return result;
}

/// The arguments are the input and its new sizes, or the gradient, those sizes and the input's shape. Then come
/// `align_corners`, unless the method is a nearest one or Area, and a factor for each axis.
template <Method kMethod, int kAxes, bool kIsGradient>
void resize(Call& call) {
  constexpr bool kIsNearest = kMethod == Method::Nearest || kMethod == Method::NearestExact;
  Tensor x = call.value(0);
  const DType dtype = x.dtype();
  const Shape sizes = call.integers(1);
  const Shape input = kIsGradient ? call.integers(2) : x.shape();
  const bool takes_type = is_float(dtype) || (dtype == DType::U8 && kIsNearest && !kIsGradient);
  if (!takes_type || sizes.size() != kAxes || input.size() != kAxes + 2 || !is_filled(input, 1) ||
      !is_filled(sizes, 0)) {
    throw Unsupported();
  }
  Shape output{input[0], input[1]};
  output.insert(output.end(), sizes.begin(), sizes.end());
  if (kIsGradient && x.shape() != output) throw Unsupported();
  const size_t factors = call.size() - kAxes;
  const auto stretch_of = [&](int dim) {
    return Stretch{input[dim], output[dim], call[factors + dim - 2].toOptional<double>(),
                   !kIsNearest && kMethod != Method::Area && call.flag(factors - 1)};
  };
  const bool grows = stretch_of(2).growth() > 1 || stretch_of(kAxes + 1).growth() > 1;
  // The last dimension is read element by element, so it is resized where the image is smaller.
  const bool shrinks = element_count(kIsGradient ? input : output) < x.elements();
  for (int turn = 0; turn < kAxes; ++turn) {
    const int dim = shrinks ? 2 + turn : kAxes + 1 - turn;
    const Stretch stretch = stretch_of(dim);
    if (stretch.from == stretch.to) {
      if (kMethod != Method::Linear && stretch.factor.value_or(1) != 1) throw Unsupported();
      continue;
    }
    const auto in_precision = dtype == DType::F64 ? resampling_of<double> : resampling_of<float>;
    const ops::Resampling along =
        kMethod == Method::Area ? area_resampling(stretch, grows) : in_precision(kMethod, stretch);
    x = kIsGradient ? ops::resample_gradient(x, dim, stretch.from, along) : ops::resample(x, dim, along);
  }
  call.give_in_format_of(prim::cast(x, dtype), call.tensor(0));
}

/// The options that follow the input, which is at `position`, and the grid.
template <int kAxes>
ops::GridSampling sampling_options(const Call& call, size_t position) {
  using Outside = ops::GridSampling::Outside;
  constexpr std::array kFilters = {ops::Filter::Linear, ops::Filter::Nearest, ops::Filter::Cubic};
  constexpr std::array kOutsides = {Outside::Zeros, Outside::Edge, Outside::Reflect};
  const auto filter = static_cast<size_t>(call.integer(position + 2));
  const auto outside = static_cast<size_t>(call.integer(position + 3));
  const at::Tensor& input = call.tensor(position);
  if (input.dim() != kAxes + 2 || input.dtype() != call.tensor(position + 1).dtype() || filter >= kFilters.size() ||
      outside >= kOutsides.size()) {
    throw Unsupported();
  }
  return {kFilters[filter], kOutsides[outside], call.flag(position + 4)};
}

template <int kAxes>
void grid_sample(Call& call) {
  call.give(ops::grid_sample(call.value(0), call.value(1), sampling_options<kAxes>(call, 0)));
}

template <int kAxes>
void grid_sample_backward(Call& call) {
  const auto [input, grid] =
      ops::grid_sample_backward(call.value(0), call.value(1), call.value(2), sampling_options<kAxes>(call, 1));
  call.give(call.flags(6)[0] ? input : Tensor());
  call.give(grid);
}

template <int kAxes>
Operators operators_over() {
  std::vector<Operators::Entry> entries;
  const auto add = [&](std::string_view pattern, Kernel forward, Kernel backward) {
    entries.push_back({text(pattern, kAxes), std::move(forward)});
    entries.push_back({text(pattern, kAxes) + "_backward", std::move(backward)});
  };
  using enum ops::Border;
  using enum Method;
  add("reflection_pad{}d", pad<Reflect, kAxes, false>, pad<Reflect, kAxes, true>);
  add("replication_pad{}d", pad<Edge, kAxes, false>, pad<Edge, kAxes, true>);
  add("upsample_nearest{}d", resize<Nearest, kAxes, false>, resize<Nearest, kAxes, true>);
  add("_upsample_nearest_exact{}d", resize<NearestExact, kAxes, false>, resize<NearestExact, kAxes, true>);
  constexpr std::array kLinear = {"upsample_linear{}d", "upsample_bilinear{}d", "upsample_trilinear{}d"};
  add(kLinear[kAxes - 1], resize<Linear, kAxes, false>, resize<Linear, kAxes, true>);
  if constexpr (kAxes > 1) add("grid_sampler_{}d", grid_sample<kAxes>, grid_sample_backward<kAxes>);
  if constexpr (kAxes == 2) {
    add("upsample_bicubic{}d", resize<Cubic, kAxes, false>, resize<Cubic, kAxes, true>);
    add("_upsample_bilinear{}d_aa", resize<SmoothLinear, kAxes, false>, resize<SmoothLinear, kAxes, true>);
    add("_upsample_bicubic{}d_aa", resize<SmoothCubic, kAxes, false>, resize<SmoothCubic, kAxes, true>);
#if __has_include(<ATen/ops/_upsample_lanczos2d_aa.h>)
    add("_upsample_lanczos{}d_aa", resize<Lanczos, kAxes, false>, resize<Lanczos, kAxes, true>);
#endif
#if __has_include(<ATen/ops/_upsample_inter_area2d.h>)
    entries.push_back({"_upsample_inter_area2d", resize<Area, kAxes, false>});
#endif
  }
  return Operators(std::move(entries));
}

const Operators kSignals = operators_over<1>();
const Operators kImages = operators_over<2>();
const Operators kVolumes = operators_over<3>();

}  // namespace
}  // namespace tenun::bridge
