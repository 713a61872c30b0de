// A blocked image has the shape [batch, channels, height, width], but its elements are in the order of
// [batch, channels / block, height, width, block]. Standard operators between these work on that order, so each
// operator here undoes it for its inputs and restores it for its result.

#include "frontend/onnx/microsoft/nchwc.h"

#include <cmath>

#include "ops/resampling.h"

namespace tenun::onnx::nchwc {
namespace {

using namespace ops;

/// The coordinates of an upsampled dimension are worked out on the host, one for each element.
constexpr int64_t kLongestUpsampled = 1 << 26;

const Tensor& floats(const Call& call, size_t input) {
  const Tensor& x = call.ranked(input, 4);
  if (x.dtype() != DType::F32) throw UsageError("it takes only floats, not {}", x);
  return x;
}

Size count_blocks(const Call& call, const Tensor& x, int dim) {
  const int64_t block = call.integer(kBlockSize);
  if (x.dim(dim) % block != 0) throw UsageError("the channels of {} are not in whole blocks of {}", x, block);
  return x.dim(dim) / block;
}

Tensor unblocked(const Call& call, size_t input) {
  const Tensor& x = floats(call, input);
  const Shape blocks{x.dim(0), count_blocks(call, x, 1), x.dim(2), x.dim(3), call.integer(kBlockSize)};
  return reshape(permute(reshape(x, blocks), {0, 1, 4, 2, 3}), x.shape());
}

Tensor blocked(const Call& call, const Tensor& x) {
  const Shape blocks{x.dim(0), count_blocks(call, x, 1), call.integer(kBlockSize), x.dim(2), x.dim(3)};
  return reshape(permute(reshape(x, blocks), {0, 1, 3, 4, 2}), x.shape());
}

Tensor reorder_input(Call& call) {
  const Tensor x = call.flag("channels_last") ? permute(floats(call, 0), {0, 3, 1, 2}) : floats(call, 0);
  const int64_t block = call.integer(kBlockSize);
  Shape padded = x.shape();
  padded[1] = round_up(padded[1], block);
  return blocked(call, prim::pad(x, std::move(padded), Integers(4), {x.dtype(), 0}));
}

Tensor reorder_output(Call& call) {
  const Tensor padded = unblocked(call, 0);
  const int64_t channels = call.integer("channels");
  if (channels < 1 || channels > padded.dim(1)) throw UsageError("{} does not have {} channels", padded, channels);
  const Tensor y = slice(padded, 1, 0, channels);
  return call.flag("channels_last") ? permute(y, {0, 2, 3, 1}) : y;
}

/// A weight's outputs are always in blocks, and its inputs are if there are enough for one. The two blocks come last.
Tensor unblocked_weight(const Call& call) {
  const Tensor& weight = floats(call, 1);
  const int64_t block = call.integer(kBlockSize);
  const bool has_input_blocks = weight.dim(1) >= block;
  const Shape blocks{count_blocks(call, weight, 0),
                     has_input_blocks ? count_blocks(call, weight, 1) : weight.dim(1),
                     weight.dim(2),
                     weight.dim(3),
                     has_input_blocks ? block : 1,
                     block};
  return reshape(permute(reshape(weight, blocks), {0, 5, 1, 4, 2, 3}), weight.shape());
}

Tensor convolve_blocks(Call& call) {
  // An image with too few channels for a block is read as it is.
  const bool is_blocked = floats(call, 0).dim(1) >= call.integer(kBlockSize);
  const Tensor x = is_blocked ? unblocked(call, 0) : call[0];
  const Tensor summand = call.has(3) ? unblocked(call, 3) : Tensor();
  Call plain = call.with_inputs({x, unblocked_weight(call), call.optional(2), summand});
  return blocked(call, find_operator("com.microsoft", "FusedConv")->translate(plain)[0].tensor);
}

Tensor pool_blocks(Call& call) {
  Call plain = call.with_inputs({unblocked(call, 0)});
  return blocked(call, translate_as(call.name(), plain)[0].tensor);
}

enum class Mapping : uint8_t { Asymmetric, HalfPixel, AlignCorners };

double coordinate_of(Mapping mapping, double place, double length, double scale) {
  if (mapping == Mapping::HalfPixel) return std::max((place + 0.5) / scale - 0.5, 0.0);
  return mapping == Mapping::AlignCorners ? place * (length - 1) / (length * scale - 1) : place / scale;
}

Tensor upsample_blocks(Call& call) {
  const Integers scales = call.integers("scales");
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1) throw UsageError("it cannot have the scales {}", scales);
  const auto filter = call.choice<Filter>("mode", {{"nearest", Filter::Nearest}, {"linear", Filter::Linear}});
  const auto mapping =
      call.choice<Mapping>("coordinate_transformation_mode", {{"asymmetric", Mapping::Asymmetric},
                                                              {"half_pixel", Mapping::HalfPixel},
                                                              {"align_corners", Mapping::AlignCorners}});
  if (filter == Filter::Nearest && mapping != Mapping::Asymmetric)
    throw UsageError("its mode 'nearest' takes only asymmetric coordinates");
  Tensor y = unblocked(call, 0);
  for (const int dim : {2, 3}) {
    const int64_t length = y.dim(dim);
    const int64_t scale = scales[dim];
    if (scale < 1 || length > kLongestUpsampled / scale) throw UsageError("it cannot scale {} by {}", call[0], scales);
    if (scale == 1) continue;
    Resampling resampling{{}, filter};
    for (int64_t place = 0; place < length * scale; ++place) {
      resampling.coordinates.push_back(
          coordinate_of(mapping, static_cast<double>(place), static_cast<double>(length), static_cast<double>(scale)));
    }
    y = resample(y, dim, resampling);
  }
  return blocked(call, y);
}

constexpr Operator kOperators[] = {
    {"ReorderInput", 1, "channels_last", reorder_input, Types::Plain},
    {"ReorderOutput", 1, "channels channels_last", reorder_output, Types::Plain},
    {"Conv", 4, "activation activation_params auto_pad dilations group kernel_shape pads strides", convolve_blocks,
     Types::Plain},
    {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", pool_blocks, Types::Plain},
    {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", pool_blocks,
     Types::Plain},
    {"GlobalMaxPool", 1, "", pool_blocks, Types::Plain},
    {"GlobalAveragePool", 1, "", pool_blocks, Types::Plain},
    {"Upsample", 1, "coordinate_transformation_mode mode scales", upsample_blocks, Types::Plain},
};

}  // namespace

Operators operators() { return kOperators; }

}  // namespace tenun::onnx::nchwc
