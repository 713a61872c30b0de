#include <algorithm>
#include <numeric>

#include "frontend/onnx/operators.h"
#include "ops/creation.h"
#include "ops/padding.h"

namespace tenun::onnx {
namespace {

using namespace ops;

Integers required(std::optional<Integers> list, std::string_view name) {
  if (!list) throw UsageError("it needs '{}'", name);
  return *std::move(list);
}

/// The dimensions that `axes` names, or else the first `count`.
std::vector<int> listed_dims(const std::optional<Integers>& axes, size_t count, const Tensor& x) {
  const std::vector<int> dims = axes ? normalize_axes(*axes, x.rank()) : row_major(std::min(count, x.shape().size()));
  if (dims.size() != count) throw UsageError("it has {} entries for {} axes of {}", count, dims.size(), x);
  return dims;
}

Tensor reshape_to(Call& call) {
  const Tensor& x = call[0];
  const Shape asked = required(call.list("shape", 1), "shape");
  Shape shape = asked;
  for (size_t dim = 0; dim < shape.size() && !call.flag("allowzero"); ++dim) {
    if (shape[dim] == 0 && dim >= x.shape().size()) throw UsageError("{} has no dimension {} to copy", x, dim);
    if (shape[dim] == 0) shape[dim] = x.shape()[dim];
  }
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    *open = 1;
    const Size others = element_count(shape);
    if (others == 0 || x.elements() % others != 0) throw UsageError("{} cannot become {}", x, asked);
    *open = x.elements() / others;
  }
  return reshape(x, std::move(shape));
}

Tensor flatten_at(Call& call) {
  const Shape& shape = call[0].shape();
  const auto middle = shape.begin() + (call.integer("axis", 1) == call[0].rank() ? call[0].rank() : call.axis(1));
  return reshape(call[0], {element_count({shape.begin(), middle}), element_count({middle, shape.end()})});
}

Tensor squeeze(Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> dims = normalize_axes(call.list("axes", 1).value_or(Integers()), x.rank());
  Shape shape;
  for (int dim = 0; dim < x.rank(); ++dim) {
    const bool named = std::ranges::count(dims, dim) > 0;
    if (named && x.dim(dim) != 1) throw UsageError("dimension {} of {} does not have the size 1", dim, x);
    if (dims.empty() ? x.dim(dim) != 1 : !named) shape.push_back(x.dim(dim));
  }
  return reshape(x, std::move(shape));
}

Tensor unsqueeze_at(Call& call) {
  const Integers axes = required(call.list("axes", 1), "axes");
  std::vector<int> dims = normalize_axes(axes, call[0].rank() + static_cast<int>(axes.size()));
  std::ranges::sort(dims);
  Shape shape = call[0].shape();
  for (const int dim : dims) shape.insert(shape.begin() + dim, 1);
  return reshape(call[0], std::move(shape));
}

Tensor transposed(Call& call) {
  Integers backward(call[0].rank());
  std::iota(backward.rbegin(), backward.rend(), 0);
  return permute(call[0], normalize_axes(call.integers("perm", backward), call[0].rank()));
}

Values split_up(Call& call) {
  const int dim = call.axis(0);
  const Size length = call[0].dim(dim);
  const auto count = static_cast<int64_t>(call.output_count());
  Size rest = length;
  Integers sizes = call.list("split", 1).value_or(Integers());
  for (int64_t part = 0, even = sizes.empty() ? count : 0; part < even; ++part) {
    rest -= sizes.emplace_back(std::min(rest, ceil_div(length, count)));
  }
  if (std::ssize(sizes) != count || call.integer("num_outputs", count) != count) {
    throw UsageError("it has {} outputs, but another number of parts", count);
  }
  const std::vector<Tensor> parts = split(call[0], dim, sizes);
  return {parts.begin(), parts.end()};
}

Tensor sliced(Call& call) {
  Tensor x = call[0];
  const Integers starts = required(call.list("starts", 1), "starts");
  const Integers ends = required(call.list("ends", 2), "ends");
  const std::vector<int> dims = listed_dims(call.list("axes", 3), starts.size(), x);
  const Integers steps = call.has(4) ? read_integers(call[4]) : Integers(dims.size(), 1);
  if (ends.size() != dims.size() || steps.size() != dims.size()) throw UsageError("its lists differ in length");
  for (size_t entry = 0; entry < dims.size(); ++entry) {
    const Size size = x.dim(dims[entry]);
    if (steps[entry] == 0) throw UsageError("a step is zero");
    if (size == 0) continue;
    const Size step = std::clamp(steps[entry], -size, size);
    const Size last = step > 0 ? size : size - 1;
    const auto place = [&](Size given, Size least) {
      return given < -size ? least : std::clamp(given < 0 ? given + size : given, least, last);
    };
    const Size start = place(starts[entry], 0);
    const Size count = std::max<Size>(ceil_div(place(ends[entry], step > 0 ? 0 : -1) - start, step), 0);
    x = slice(x, dims[entry], count > 0 ? start : Size(0), count, step);
  }
  return x;
}

Tensor tile(Call& call) {
  const Tensor& x = call[0];
  const Integers repeats = read_integers(call[1]);
  if (std::ssize(repeats) != x.rank()) throw UsageError("it has {} repeats for {}", repeats.size(), x);
  Shape single;
  Shape repeated;
  Shape joined;
  for (int dim = 0; dim < x.rank(); ++dim) {
    single.insert(single.end(), {1, x.dim(dim)});
    repeated.insert(repeated.end(), {repeats[dim], x.dim(dim)});
    joined.push_back(element_count({repeats[dim], x.dim(dim)}));
  }
  return reshape(expand(reshape(x, std::move(single)), repeated), std::move(joined));
}

Tensor padded(Call& call) {
  Tensor x = call[0];
  const Integers pads = required(call.list("pads", 1), "pads");
  const std::optional<Integers> axes = call.has(3) ? std::optional(read_integers(call[3])) : std::nullopt;
  const std::vector<int> dims = axes ? normalize_axes(*axes, x.rank()) : row_major(x.rank());
  if (pads.size() != 2 * dims.size()) throw UsageError("it has {} pads for {} axes", pads.size(), dims.size());
  const auto border = call.choice<std::optional<Border>>(
      "mode",
      {{"constant", std::nullopt}, {"edge", Border::Edge}, {"reflect", Border::Reflect}, {"wrap", Border::Wrap}});
  Shape shape = x.shape();
  Integers before(x.rank());
  for (size_t entry = 0; entry < dims.size(); ++entry) {
    const int dim = dims[entry];
    const auto [first, last] = std::pair(pads[entry], pads[entry + dims.size()]);
    if (std::min(first, last) < -kMaxElements || std::max(first, last) > kMaxElements)
      throw UsageError("a pad is too large");
    before[dim] = first;
    shape[dim] += first + last;
    if (!border || (first == 0 && last == 0)) continue;
    // What is cropped takes no part in the border.
    const Size cropped = -std::min<Size>(first, 0);
    x = slice(x, dim, cropped, x.dim(dim) - cropped + std::min<Size>(last, 0));
    x = pad_border(x, dim, std::max<Size>(first, 0), std::max<Size>(last, 0), *border);
  }
  if (border) return x;
  const bool has_fill = call.has(2) && call[2].elements() > 0;
  if (has_fill && call[2].dtype() != x.dtype()) throw UsageError("its fill {} lacks the type of {}", call[2], x);
  return pad_with(x, shape, before,
                  has_fill ? read_scalar(call[2]) : Scalar::from_double(x.dtype(), call.number("value", 0)));
}

Tensor centre_crop(Call& call) {
  const Tensor& x = call[0];
  const Integers sizes = read_integers(call[1]);
  std::ignore = element_count(sizes);
  Shape shape = x.shape();
  Integers before(x.rank());
  for (size_t entry = 0; const int dim : listed_dims(call.list("axes", 2), sizes.size(), x)) {
    shape[dim] = sizes[entry++];
    before[dim] = (shape[dim] - x.dim(dim)) / 2;
  }
  return prim::pad(x, std::move(shape), std::move(before), {x.dtype(), 0});
}

int64_t block_size(const Call& call) {
  const int64_t size = call.integer("blocksize");
  if (size < 1 || size > INT16_MAX) throw UsageError("its block size cannot be {}", size);
  return size;
}

/// Whether the place within a block changes more slowly along the channels than the channel of the image does.
bool is_block_major(const Call& call) { return call.choice<bool>("mode", {{"DCR", true}, {"CRD", false}}); }

Tensor depth_to_space(Call& call) {
  const Shape& s = call.ranked(0, 4).shape();
  const int64_t block = block_size(call);
  const int64_t channels = s[1] / (block * block);
  const Tensor blocks = is_block_major(call)
                            ? permute(reshape(call[0], {s[0], block, block, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
                            : permute(reshape(call[0], {s[0], channels, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {s[0], channels, s[2] * block, s[3] * block});
}

Tensor space_to_depth(Call& call) {
  const Shape& s = call.ranked(0, 4).shape();
  const int64_t block = block_size(call);
  const Tensor blocks = reshape(call[0], {s[0], s[1], s[2] / block, block, s[3] / block, block});
  const Tensor channels =
      is_block_major(call) ? permute(blocks, {0, 3, 5, 1, 2, 4}) : permute(blocks, {0, 1, 3, 5, 2, 4});
  return reshape(channels, {s[0], s[1] * block * block, s[2] / block, s[3] / block});
}

Tensor triangle(Call& call) {
  return (call.flag("upper", true) ? upper_triangle : lower_triangle)(call[0],
                                                                      call.has(1) ? call.read_integer(1) : Size(0));
}

constexpr Operator kOperators[] = {
    {"Identity", 1, "", [](Call& call) { return std::move(call.values()); }, Types::Any},
    {"Reshape", 2, "shape allowzero", reshape_to, Types::Moved},
    {"Flatten", 1, "axis", flatten_at, Types::Moved},
    {"Squeeze", 2, "axes", squeeze, Types::Moved},
    {"Unsqueeze", 2, "axes", unsqueeze_at, Types::Moved},
    {"Transpose", 1, "perm", transposed, Types::Moved},
    {"Concat", kMany, "axis", [](Call& call) { return concatenate(call.all(), call.axis()); }, Types::Copied},
    {"Split", 2, "axis split num_outputs", split_up, Types::Moved},
    {"Slice", 5, "starts ends axes", sliced, Types::Moved},
    {"Expand", 2, "",
     [](Call& call) { return expand(call[0], broadcast_shape(call.name(), call[0].shape(), read_integers(call[1]))); },
     Types::Moved},
    {"Tile", 2, "", tile, Types::Moved},
    {"Pad", 4, "mode pads value", padded, Types::Moved},
    {"CenterCropPad", 2, "axes", centre_crop, Types::Copied},
    {"DepthToSpace", 1, "blocksize mode", depth_to_space, Types::Copied},
    {"SpaceToDepth", 1, "blocksize mode", space_to_depth, Types::Copied},
    {"Trilu", 2, "upper", triangle, Types::Copied},
};

}  // namespace

Tensor stack(std::vector<Tensor> parts, int64_t axis) {
  if (parts.empty()) throw UsageError("it has nothing to join");
  const int dim = normalize_dim("axis", axis, parts[0].rank() + 1);
  for (Tensor& part : parts) part = unsqueeze(part, dim);
  return concatenate(parts, dim);
}

std::vector<Tensor> split(const Tensor& x, int dim, const Integers& sizes) {
  std::vector<Tensor> parts;
  Size start = 0;
  for (const Size size : sizes) {
    if (size < 0 || size > x.dim(dim) - start) break;
    parts.push_back(slice(x, dim, start, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != x.dim(dim)) {
    throw UsageError("the sizes {} do not make up dimension {} of {}", sizes, dim, x);
  }
  return parts;
}

Operators movement_operators() { return kOperators; }

}  // namespace tenun::onnx
