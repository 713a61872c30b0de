#include "ops/suppression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {
namespace {

using Numbers = std::vector<int64_t>;

template <typename Real>
struct Box {
  Real left;
  Real top;
  Real right;
  Real bottom;
};

/// The boxes, and after them the scores.
template <typename Real>
std::vector<Real> read_both(const Tensor& boxes, const Tensor& scores) {
  const DType dtype = sizeof(Real) == sizeof(float) ? DType::F32 : DType::F64;
  const Tensor both = concatenate({flatten(cast(boxes, dtype)), flatten(cast(scores, dtype))}, 0);
  std::vector<Real> elements(both.elements());
  GraphBuilder::read(both, std::as_writable_bytes(std::span(elements)));
  return elements;
}

template <typename Real>
void sort_best_first(Numbers& candidates, std::span<const Real> scores) {
  std::ranges::stable_sort(candidates, [&](int64_t a, int64_t b) {
    return scores[a] > scores[b] || (std::isnan(scores[a]) && !std::isnan(scores[b]));
  });
}

/// The boxes that have an area, from left to right. A box can overlap only one stretch of that order: from the first
/// that reaches past its left side to the last that begins before its right side. Detectors keep classes apart by
/// shifting their boxes, so a box meets only its own class.
template <typename Real>
class Overlaps {
 public:
  Overlaps(const std::vector<Box<Real>>& boxes, double limit) : limit_(rounded_down(limit)), places_(boxes.size(), -1) {
    std::vector<std::pair<Real, size_t>> order;
    for (size_t number = 0; number < boxes.size(); ++number) {
      const Box<Real>& box = boxes[number];
      if (box.left < box.right && box.top < box.bottom) order.emplace_back(box.left, number);
    }
    std::ranges::sort(order, {}, &std::pair<Real, size_t>::first);
    for (const auto& [left, number] : order) {
      const Box<Real>& box = boxes[number];
      places_[number] = std::ssize(lefts_);
      lefts_.push_back(left);
      tops_.push_back(box.top);
      rights_.push_back(box.right);
      bottoms_.push_back(box.bottom);
      reaches_.push_back(reaches_.empty() ? box.right : std::max(reaches_.back(), box.right));
    }
    hidden_.resize(order.size());
  }

  bool is_hidden(size_t number) const { return places_[number] >= 0 && hidden_[places_[number]] != 0; }

  /// The loop has no branch, so that it runs in vectors.
  void hide_behind(size_t number) {
    const int64_t own = places_[number];
    if (own < 0) return;
    const Box<Real> box{lefts_[own], tops_[own], rights_[own], bottoms_[own]};
    const Real area = (box.right - box.left) * (box.bottom - box.top);
    const Real limit = limit_;
    const int64_t first = std::ranges::upper_bound(reaches_, box.left) - reaches_.begin();
    const int64_t end = std::ranges::lower_bound(lefts_, box.right) - lefts_.begin();
    for (int64_t place = first; place < end; ++place) {
      const Box<Real> other{lefts_[place], tops_[place], rights_[place], bottoms_[place]};
      const Real width = std::min(box.right, other.right) - std::max(box.left, other.left);
      const Real height = std::min(box.bottom, other.bottom) - std::max(box.top, other.top);
      const Real shared = width * height;
      const Real united = area + (other.right - other.left) * (other.bottom - other.top) - shared;
      hidden_[place] |=
          static_cast<int>(width > 0) & static_cast<int>(height > 0) & static_cast<int>(shared / united > limit);
    }
  }

 private:
  /// A Real is above the result exactly if it is above `number`.
  static Real rounded_down(double number) {
    const auto nearest = static_cast<Real>(std::clamp(number, -1.0, 2.0));
    return nearest > number ? std::nextafter(nearest, std::numeric_limits<Real>::lowest()) : nearest;
  }

  Real limit_;
  Numbers places_;  ///< Of each box in the order, or -1.
  std::vector<Real> lefts_;
  std::vector<Real> tops_;
  std::vector<Real> rights_;
  std::vector<Real> bottoms_;
  std::vector<Real> reaches_;  ///< The greatest right side so far.
  std::vector<int> hidden_;
};

/// Those of the `candidates` that are kept, best first. `box_of` gives a candidate's box.
template <typename Real>
Numbers choose(Numbers candidates, std::span<const Real> scores, const auto& box_of, double overlap, int64_t most) {
  sort_best_first(candidates, scores);
  std::vector<Box<Real>> boxes(candidates.size());
  std::ranges::transform(candidates, boxes.begin(), box_of);
  Overlaps<Real> overlaps(boxes, overlap);
  Numbers chosen;
  for (size_t rank = 0; rank < candidates.size() && std::ssize(chosen) < most; ++rank) {
    if (overlaps.is_hidden(rank)) continue;
    chosen.push_back(candidates[rank]);
    overlaps.hide_behind(rank);
  }
  return chosen;
}

template <typename Real>
Numbers choose_among_all(const Tensor& boxes, const Tensor& scores, double overlap) {
  const std::vector<Real> elements = read_both<Real>(boxes, scores);
  Numbers all(scores.elements());
  std::iota(all.begin(), all.end(), 0);
  const auto box_of = [&](int64_t number) {
    const Real* sides = &elements[4 * number];
    return Box<Real>{sides[0], sides[1], sides[2], sides[3]};
  };
  return choose(all, std::span(elements).last(all.size()), box_of, overlap, std::ssize(all));
}

Box<float> box_from(const float* numbers, bool is_centred) {
  const auto sides = [&](int axis) -> std::array<float, 2> {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    if (is_centred) return {a - b / 2, a + b / 2};
    return {std::min(a, b), std::max(a, b)};
  };
  return {sides(0)[0], sides(1)[0], sides(0)[1], sides(1)[1]};
}

Tensor upload_numbers(const Numbers& numbers, Shape shape) {
  return GraphBuilder::upload({DType::I64, std::move(shape)}, std::as_bytes(std::span(numbers)));
}

}  // namespace

Tensor suppress_overlaps(const Tensor& boxes, const Tensor& scores, double overlap) {
  if (scores.rank() != 1) throw UsageError("suppression: the scores {} must be a vector", scores);
  expect_shape("suppression", "list of boxes", boxes, {scores.dim(0), 4});
  if (scores.elements() == 0) return zeros(DType::I64, {0});
  expect_float("suppression", "list of boxes", boxes);
  expect_dtype("suppression", "list of scores", scores, boxes.dtype());
  const auto choose_by_type = boxes.dtype() == DType::F64 ? choose_among_all<double> : choose_among_all<float>;
  const Numbers chosen = choose_by_type(boxes, scores, overlap);
  return upload_numbers(chosen, {std::ssize(chosen)});
}

Tensor suppress_by_class(const Tensor& boxes, const Tensor& scores, const Suppression& options) {
  if (scores.rank() != 3) throw UsageError("the scores {} must be [batch, classes, boxes]", scores);
  const int64_t count = scores.dim(2);
  expect_shape("suppression", "list of boxes", boxes, {scores.dim(0), count, 4});
  if (scores.elements() == 0) return zeros(DType::I64, {0, 3});
  const std::vector<float> elements = read_both<float>(boxes, scores);
  const std::span all_scores = std::span(elements).subspan(boxes.elements());
  Numbers rows;
  for (int64_t sample = 0; sample < scores.dim(0); ++sample) {
    const auto box_of = [&](int64_t box) {
      return box_from(&elements[4 * (sample * count + box)], options.is_centred);
    };
    for (int64_t kind = 0; kind < scores.dim(1); ++kind) {
      const std::span own = all_scores.subspan((sample * scores.dim(1) + kind) * count, count);
      Numbers candidates;
      for (int64_t box = 0; box < count; ++box) {
        if (options.min_score ? own[box] > *options.min_score : !std::isnan(own[box])) candidates.push_back(box);
      }
      for (const int64_t box : choose(std::move(candidates), own, box_of, options.overlap, options.max_per_class))
        rows.insert(rows.end(), {sample, kind, box});
    }
  }
  return upload_numbers(rows, {std::ssize(rows) / 3, 3});
}

}  // namespace tenun::ops
