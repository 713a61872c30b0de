#include "ops/detection.h"

#include <algorithm>
#include <cmath>

#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {
namespace {

std::vector<float> read_floats(const Tensor& x) {
  std::vector<float> elements(x.elements());
  GraphBuilder::read(cast(x, DType::F32), std::as_writable_bytes(std::span(elements)));
  return elements;
}

struct Box {
  Box(const float* numbers, bool is_centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  bool overlaps(const Box& other, float limit) const {
    const auto shared = [&](int axis) {
      return std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
    };
    if (shared(0) <= 0 || shared(1) <= 0) return false;
    const float both = shared(0) * shared(1);
    return both / (area() + other.area() - both) > limit;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

Sizes choose_boxes(const float* boxes, std::span<const float> scores, const Suppression& options) {
  Sizes candidates;
  for (int64_t box = 0; box < std::ssize(scores); ++box) {
    if (options.min_score ? scores[box] > *options.min_score : !std::isnan(scores[box])) candidates.push_back(box);
  }
  std::ranges::stable_sort(candidates, std::greater(), [&](int64_t box) { return scores[box]; });
  Sizes chosen;
  std::vector<Box> kept;
  for (const int64_t candidate : candidates) {
    if (std::ssize(kept) >= options.max_per_class) break;
    const Box box(boxes + 4 * candidate, options.is_centred);
    const auto hides = [&](const Box& better) { return better.overlaps(box, static_cast<float>(options.overlap)); };
    if (std::ranges::any_of(kept, hides)) continue;
    kept.push_back(box);
    chosen.push_back(candidate);
  }
  return chosen;
}

/// The pixels that the bins read along one axis, each [regions, bins, samples, 2].
struct Taps {
  Tensor pixels;
  Tensor weights;
  Tensor is_used;  ///< A region may have fewer samples than the largest.
  Tensor samples;  ///< [regions, 1, 1, 1]
};

Taps taps_along(const Tensor& boxes, int axis, int64_t length, int64_t bins, const RegionAlignment& options) {
  constexpr float kMaxSamples = 4096;
  const Tensor corners = boxes * parameter(boxes, options.scale) - (options.half_pixel ? 0.5 : 0.0);
  const auto corner = [&](int column) { return reshape(select(corners, 1, column), {boxes.dim(0), 1, 1, 1}); };
  const Tensor start = corner(axis);
  const Tensor extent = corner(axis + 2) - start;
  const Tensor bin = (options.half_pixel ? extent : maximum(extent, constant(extent, 1))) / static_cast<double>(bins);
  const Tensor samples = options.samples > 0 ? expand(constant(bin, static_cast<double>(options.samples)), bin.shape())
                                             : round_with(Op::Ceil, bin);
  const float most = options.samples > 0 ? static_cast<float>(options.samples)
                                         : read_floats(reduce(Aggregate::Max, samples, row_major(4), false))[0];
  if (!(most <= kMaxSamples))
    throw UsageError("a region needs {} samples a bin, and at most {} are taken", most, kMaxSamples);

  const Shape shape{boxes.dim(0), bins, static_cast<int64_t>(std::max(most, 1.0F)), 2};
  const auto along = [&](int dim) { return cast(positions(DType::I32, shape, dim), boxes.dtype()); };
  const Tensor point = start + along(1) * bin + (along(2) + 0.5) * bin / samples;
  const Tensor is_used = along(2) < samples;
  const Tensor counts =
      is_used & (point >= constant(point, -1)) & (point <= constant(point, static_cast<double>(length)));
  const Tensor last = constant(point, static_cast<double>(length - 1));
  const Tensor inside = clamp(point, constant(point, 0), last);
  const Tensor pixel = round_with(Op::Floor, inside) + along(3);
  const Tensor nothing = constant(point, 0);
  return {cast(where(counts, minimum(pixel, last), nothing), DType::I64),
          where(counts, 1.0 - abs(pixel - inside), nothing), is_used, maximum(samples, constant(samples, 1))};
}

}  // namespace

Tensor suppress_overlaps(const Tensor& boxes, const Tensor& scores, const Suppression& options) {
  if (scores.rank() != 3) throw UsageError("the scores {} must be [batch, classes, boxes]", scores);
  const int64_t count = scores.dim(2);
  expect_shape("suppression", "list of boxes", boxes, {scores.dim(0), count, 4});
  if (scores.elements() == 0) return zeros(DType::I64, {0, 3});
  const std::vector<float> numbers = read_floats(concatenate({flatten(boxes), flatten(scores)}, 0));
  const std::span all_scores = std::span(numbers).subspan(boxes.elements());
  std::vector<int64_t> rows;
  for (int64_t sample = 0; sample < scores.dim(0); ++sample) {
    for (int64_t kind = 0; kind < scores.dim(1); ++kind) {
      const std::span own = all_scores.subspan((sample * scores.dim(1) + kind) * count, count);
      for (const int64_t box : choose_boxes(&numbers[sample * count * 4], own, options))
        rows.insert(rows.end(), {sample, kind, box});
    }
  }
  return GraphBuilder::upload({DType::I64, {std::ssize(rows) / 3, 3}}, std::as_bytes(std::span(rows)));
}

Tensor align_regions(const Tensor& x, const Tensor& boxes, const Tensor& images, const RegionAlignment& options) {
  constexpr std::string_view kName = "region alignment";
  const int64_t regions = images.elements();
  expect_float(kName, "input", x);
  expect_type(kName, "list of boxes", boxes, {x.dtype(), {regions, 4}});
  const Shape shape{regions, x.dim(1), options.height, options.width};
  if (element_count(shape) == 0 || x.elements() == 0) return zeros(x.dtype(), shape);

  // The dimensions are the region, the channel, the two bins, and the taps of the two axes.
  const Taps rows = taps_along(boxes, 1, x.dim(2), options.height, options);
  const Taps columns = taps_along(boxes, 0, x.dim(3), options.width, options);
  const auto down = [](const Tensor& t) { return reshape(t, {t.dim(0), 1, t.dim(1), 1, t.dim(2) * t.dim(3), 1}); };
  const auto across = [](const Tensor& t) { return reshape(t, {t.dim(0), 1, 1, t.dim(1), 1, t.dim(2) * t.dim(3)}); };
  const Tensor image = reshape(cast(check_indices(kName, images, 0, x.dim(0)), DType::I64), {regions, 1, 1, 1, 1, 1});
  const Tensor plane = image * static_cast<double>(x.dim(1)) + prim::iota(DType::I64, {x.dim(1), 1, 1, 1, 1});
  const Tensor row = plane * static_cast<double>(x.dim(2)) + down(rows.pixels);
  const Tensor pixels = take_unchecked(flatten(x), 0, row * static_cast<double>(x.dim(3)) + across(columns.pixels));
  const Tensor terms = pixels * (down(rows.weights) * across(columns.weights));
  if (options.aggregate == Aggregate::Sum) return sum(terms, {4, 5}, false) / (rows.samples * columns.samples);
  const Tensor none = prim::constant(Scalar::lowest(x.dtype()));
  const Tensor greatest =
      reduce(Aggregate::Max, where(down(rows.is_used) & across(columns.is_used), terms, none), {4, 5}, false);
  return where(equal(greatest, none), constant(x, 0), greatest);
}

}  // namespace tenun::ops
