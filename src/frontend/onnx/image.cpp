#include <algorithm>
#include <cmath>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/scope.h"
#include "ops/creation.h"
#include "ops/grid_sampling.h"
#include "ops/layer.h"
#include "ops/matmul.h"
#include "ops/pointwise.h"
#include "ops/region_alignment.h"
#include "ops/suppression.h"
#include "record/graph_builder.h"

namespace tenun::onnx {
namespace {

using namespace ops;

/// The coordinates of a resized dimension are worked out on the host, one for each element.
constexpr double kLongestResized = 1 << 26;

Filter filter_of(const Call& call, std::string_view fallback) {
  const std::string_view mode = call.string("mode", fallback);
  if (mode == "nearest") return Filter::Nearest;
  if (mode == "linear" || mode == "bilinear") return Filter::Linear;
  if (mode == "cubic" || mode == "bicubic") return Filter::Cubic;
  Call::refuse("mode", mode);
}

/// How one dimension is resized.
struct Stretch {
  int dim = 0;
  double length = 0;
  double scale = 1;
  double size = 0;
  /// `length * scale`, before it is made whole.
  double exact_size = 0;
  /// The part of the input that is used, from 0 to 1.
  double start = 0;
  double end = 1;
};

using Mapping = double (*)(const Stretch&, double place);

double half_pixel(const Stretch& axis, double place) { return (place + 0.5) / axis.scale - 0.5; }
double asymmetric(const Stretch& axis, double place) { return place / axis.scale; }

double align_corners(const Stretch& axis, double place) {
  return axis.size > 1 ? place * (axis.length - 1) / (axis.size - 1) : 0;
}

double cropping(const Stretch& axis, double place) {
  const double part = axis.exact_size == 1 ? 0.5 : place / (axis.exact_size - 1);
  return (axis.start + part * (axis.end - axis.start)) * (axis.length - 1);
}

Mapping mapping_of(const Call& call) {
  if (call.opset() < 11) return asymmetric;
  using Axis = const Stretch&;
  return call.choice<Mapping>(
      "coordinate_transformation_mode",
      {{"half_pixel", half_pixel},
       {"asymmetric", asymmetric},
       {"tf_crop_and_resize", cropping},
       {"tf_half_pixel_for_nn", [](Axis axis, double place) { return (place + 0.5) / axis.scale; }},
       {"pytorch_half_pixel", [](Axis axis, double place) { return axis.size > 1 ? half_pixel(axis, place) : 0; }},
       {"align_corners", align_corners},
       {"half_pixel_symmetric", [](Axis axis, double place) {
          return axis.length / 2 * (1 - axis.size / axis.exact_size) + half_pixel(axis, place);
        }}});
}

using Rounding = double (*)(double);

Rounding rounding_of(const Call& call, const Stretch& axis) {
  constexpr Rounding kDown = [](double place) { return std::floor(place); };
  constexpr Rounding kUp = [](double place) { return std::ceil(place); };
  if (call.opset() < 11) return axis.scale < 1 ? kUp : kDown;
  return call.choice<Rounding>("nearest_mode",
                               {{"round_prefer_floor", [](double place) { return std::ceil(place - 0.5); }},
                                {"round_prefer_ceil", [](double place) { return std::floor(place + 0.5); }},
                                {"floor", kDown},
                                {"ceil", kUp}});
}

void scale_to_sizes(const Call& call, const std::vector<double>& sizes, std::vector<Stretch>& axes) {
  const int keeps =
      call.choice<int>("keep_aspect_ratio_policy", {{"stretch", 0}, {"not_larger", -1}, {"not_smaller", 1}});
  for (size_t entry = 0; Stretch & axis : axes) {
    axis.size = axis.exact_size = sizes[entry++];
    axis.scale = axis.size / axis.length;
  }
  if (keeps == 0 || axes.empty()) return;
  const double scale = std::ranges::max(axes, {}, [&](const Stretch& axis) { return keeps * axis.scale; }).scale;
  for (Stretch& axis : axes) {
    axis.scale = scale;
    axis.exact_size = scale * axis.length;
    axis.size = std::floor(axis.exact_size + 0.5);
  }
}

std::vector<Stretch> stretches_of(const Call& call) {
  const Tensor& x = call[0];
  const auto numbers = [&](size_t input) {
    return call.has(input) ? read_numbers(call[input]) : std::vector<double>();
  };
  const std::vector<float> stated = call.numbers("scales");
  const std::vector<double> scales =
      stated.empty() ? numbers(call.opset() < 11 ? 1 : 2) : std::vector<double>(stated.begin(), stated.end());
  const std::vector<double> sizes = numbers(3);
  std::vector<Stretch> axes;
  for (const int dim : call.has("axes") ? normalize_axes(call.integers("axes"), x.rank()) : row_major(x.rank())) {
    axes.push_back({dim, static_cast<double>(x.dim(dim))});
  }
  if ((!scales.empty() && !sizes.empty()) || scales.size() + sizes.size() != axes.size()) {
    throw UsageError("it needs either a scale or a size for each of {} axes", axes.size());
  }
  if (scales.empty()) scale_to_sizes(call, sizes, axes);
  for (size_t entry = 0; entry < scales.size(); ++entry) {
    Stretch& axis = axes[entry];
    axis.scale = scales[entry];
    // A scale such as 0.7 is a float, and is meant to give a whole size where the product of floats does.
    axis.exact_size = static_cast<float>(axis.scale * axis.length);
    axis.size = std::floor(axis.exact_size);
  }
  const auto is_cut_short = [](const Stretch& axis) { return axis.size > 1 && axis.size != axis.exact_size; };
  if (mapping_of(call) == align_corners && std::ranges::any_of(axes, is_cut_short) &&
      call.scope().run().producer != "pytorch") {
    throw UsageError(
        "Tenun does not support align_corners with a scale that gives no whole size, on which runtimes disagree, "
        "unless PyTorch made the model. Give the node sizes instead");
  }
  if (mapping_of(call) != cropping) return axes;
  const std::vector<double> region = numbers(1);
  if (region.size() != 2 * axes.size()) throw UsageError("its region needs {} numbers", 2 * axes.size());
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    axes[entry].start = region[entry];
    axes[entry].end = region[entry + axes.size()];
  }
  return axes;
}

Tensor resize_along(const Call& call, const Tensor& x, const Stretch& axis, Filter filter, Tensor& is_outside) {
  const Mapping mapping = mapping_of(call);
  const Rounding rounding = rounding_of(call, axis);
  Resampling resampling{{}, filter, call.number("cubic_coeff_a", -0.75), 1, call.flag("exclude_outside")};
  if (call.flag("antialias") && filter != Filter::Nearest) resampling.stretch = std::max(1 / axis.scale, 1.0);
  Integers outside;
  for (int64_t place = 0; place < static_cast<int64_t>(axis.size); ++place) {
    // As floats, the coordinates that are meant to be whole or halves are.
    const double coordinate = static_cast<float>(mapping(axis, static_cast<double>(place)));
    if (!std::isfinite(coordinate)) throw UsageError("it would read dimension {} at {}", axis.dim, coordinate);
    if (mapping == cropping) outside.push_back(coordinate < 0 || coordinate > axis.length - 1 ? 1 : 0);
    const double near = std::clamp(coordinate, -axis.length - 1, 2 * axis.length);
    resampling.coordinates.push_back(filter == Filter::Nearest ? rounding(near) : near);
  }
  if (mapping == cropping) {
    Shape column(x.rank(), 1);
    column[axis.dim] = std::ssize(outside);
    const Tensor own = reshape(is_nonzero(GraphBuilder::upload_sizes(outside)), std::move(column));
    is_outside = is_outside ? is_outside | own : own;
  }
  return resample(x, axis.dim, resampling);
}

Tensor resize(Call& call) {
  const Filter filter = filter_of(call, "nearest");
  const DType dtype = call[0].dtype();
  const bool blends_integers = filter != Filter::Nearest && !is_float(dtype);
  if (blends_integers && (dtype == DType::Bool || size_of(dtype) > 1))
    throw UsageError("it cannot blend the elements of {}", call[0]);
  Tensor x = blends_integers ? cast(call[0], DType::F32) : call[0];
  Tensor is_outside;
  for (const Stretch& axis : stretches_of(call)) {
    if (axis.size == axis.length && (axis.scale == 1 || axis.size == 0) && axis.start == 0 && axis.end == 1) continue;
    if (!(axis.size >= 1 && axis.size <= kLongestResized && axis.length >= 1)) {
      throw UsageError("it cannot resize dimension {} of {} to {}", axis.dim, call[0], axis.size);
    }
    x = resize_along(call, x, axis, filter, is_outside);
  }
  if (is_outside) x = where(is_outside, parameter(x, call.number("extrapolation_value", 0)), x);
  return blends_integers ? round_saturating(x, {}, dtype) : x;
}

Tensor sample_grid(Call& call) {
  using enum GridSampling::Outside;
  const auto outside =
      call.choice<GridSampling::Outside>("padding_mode", {{"zeros", Zeros}, {"border", Edge}, {"reflection", Reflect}});
  return grid_sample(call[0], cast(call[1], call[0].dtype()),
                     {filter_of(call, "linear"), outside, call.flag("align_corners")});
}

Tensor affine_grid(Call& call) {
  const Tensor& transforms = call.ranked(0, 3);
  const Integers sizes = read_integers(call[1]);
  if (sizes.size() != 4 && sizes.size() != 5) throw UsageError("its size must have 4 or 5 entries");
  Shape shape(sizes.begin() + 2, sizes.end());
  const int64_t axes = std::ssize(shape);
  const Size points = element_count(shape);
  expect_float(call.name(), "input", transforms);
  expect_shape(call.name(), "input", transforms, {sizes[0], axes, axes + 1});
  std::vector<Tensor> columns;
  for (int64_t axis = axes; axis-- > 0;) {
    const double reach = call.flag("align_corners") ? 1 : 1 - 1 / static_cast<double>(shape[axis]);
    Shape line(axes - axis, 1);
    line[0] = shape[axis];
    columns.push_back(flatten(expand(reshape(linspace(transforms.dtype(), -reach, reach, shape[axis]), line), shape)));
  }
  columns.push_back(expand(constant(transforms, 1), {points}));
  shape.insert(shape.begin(), sizes[0]);
  shape.push_back(axes);
  return reshape(matmul(call.name(), stack(columns, 1), transpose(transforms, 1, 2)), std::move(shape));
}

Tensor align(Call& call) {
  const bool half =
      call.choice<bool>("coordinate_transformation_mode", {{"half_pixel", true}, {"output_half_pixel", false}});
  return align_regions(call.ranked(0, 4), call[1], call.ranked(2, 1),
                       {call.integer("output_height", 1), call.integer("output_width", 1),
                        call.number("spatial_scale", 1), call.integer("sampling_ratio", 0), half && call.opset() >= 16,
                        call.choice<Aggregate>("mode", {{"avg", Aggregate::Sum}, {"max", Aggregate::Max}})});
}

Tensor suppress(Call& call) {
  const auto number = [&](size_t input) {
    return call.has(input) ? std::optional(read_scalar(call[input]).to_double()) : std::nullopt;
  };
  return suppress_by_class(
      call[0], call[1],
      {call.flag("center_point_box"), call.has(2) ? call.read_integer(2) : Size(0), number(3).value_or(0), number(4)});
}

constexpr Operator kOperators[] = {
    {"Resize", 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     resize},
    {"Upsample", 2, "mode scales", resize},
    {"GridSample", 2, "align_corners mode padding_mode", sample_grid},
    {"AffineGrid", 2, "align_corners", affine_grid},
    {"RoiAlign", 3, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     align},
    {"NonMaxSuppression", 5, "center_point_box", suppress},
};

}  // namespace

Operators image_operators() { return kOperators; }

}  // namespace tenun::onnx
