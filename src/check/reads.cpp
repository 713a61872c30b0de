#include "check/reads.h"

#include <algorithm>
#include <cstdlib>

#include "check/host_value.h"

namespace tenun::check {
namespace {

/// A run of this length pays for finding its bounds.
constexpr int64_t kLongEnough = 16;

/// Tries each position along the first of `dims` from which the others can still reach `place`. Where the dimensions
/// nest, as they nearly always do, there is just one.
std::optional<int64_t> search(int64_t place, std::span<const int> dims, const Shape& shape, const Strides& strides) {
  if (dims.empty()) return place == 0 ? std::optional<int64_t>(0) : std::nullopt;
  const int dim = dims.front();
  int64_t reach = 0;
  for (const int other : dims.subspan(1)) reach += std::abs(strides[other]) * (shape[other] - 1);
  int64_t weight = 1;
  for (size_t later = dim + 1; later < shape.size(); ++later) weight *= shape[later];
  const int64_t stride = std::abs(strides[dim]);
  const int64_t last = std::min<int64_t>(floor_div(place, stride), shape[dim] - 1);
  for (int64_t steps = std::max<int64_t>(ceil_div(place - reach, stride), 0); steps <= last; ++steps) {
    if (const auto rest = search(place - steps * stride, dims.subspan(1), shape, strides)) {
      return *rest + weight * (strides[dim] < 0 ? shape[dim] - 1 - steps : Size(steps));
    }
  }
  return std::nullopt;
}

}  // namespace

Terms::Terms(const Node& contraction, std::vector<Shape> shapes, std::vector<Strides> strides)
    : node_(contraction),
      contraction_(contraction.get<Contraction>()),
      shapes_(std::move(shapes)),
      strides_(std::move(strides)) {
  const Shape extents = index_extents(node_);
  const auto cost = [&](size_t index) {
    return std::pair(-std::min<int64_t>(extents[index], kLongEnough),
                     std::abs(step_along(index, 0)) + std::abs(step_along(index, shapes_.size() - 1)));
  };
  for (size_t index = node_.rank(); index < extents.size(); ++index) {
    if (!inner_ || cost(index) < cost(*inner_)) inner_ = index;
  }
}

bool Terms::for_each_run(int64_t element, const std::function<void(const Run&)>& visit) const {
  const int64_t terms = element_count(contraction_.reduced);
  if (terms == 0) return false;
  Shape outer = contraction_.reduced;
  if (inner_) outer[*inner_ - node_.rank()] = 1;
  Sizes indices = position_of(element, node_.shape());
  indices.resize(indices.size() + outer.size());
  Sizes reduced(outer.size());
  int64_t visited = 0;
  do {
    std::ranges::copy(reduced, indices.begin() + node_.rank());
    if (const Run run = run_at(indices); run.count > 0) {
      visit(run);
      visited += run.count;
    }
  } while (advance(reduced, outer));
  return visited < terms;
}

Run Terms::run_at(const Sizes& indices) const {
  Run run;
  int64_t begin = 0;
  int64_t end = inner_ ? Size(contraction_.reduced[*inner_ - node_.rank()]) : Size(1);
  for (size_t operand = 0; operand < shapes_.size(); ++operand) {
    for (size_t dim = 0; dim < shapes_[operand].size(); ++dim) {
      const auto& [coefficients, offset] = contraction_.maps[operand][dim];
      const int64_t start = offset + offset_of(indices, coefficients);
      const int64_t slope = inner_ ? Size(coefficients[*inner_]) : Size(0);
      const int64_t last = shapes_[operand][dim] - 1;
      if (slope == 0 && (start < 0 || start > last)) return {};
      if (slope != 0) {
        begin = std::max(begin, ceil_div((slope > 0 ? 0 : last) - start, slope));
        end = std::min(end, floor_div((slope > 0 ? last : 0) - start, slope) + 1);
      }
      run.first[operand] += start * strides_[operand][dim];
      run.step[operand] += slope * strides_[operand][dim];
    }
  }
  run.count = end - begin;
  for (size_t operand = 0; operand < shapes_.size(); ++operand) run.first[operand] += begin * run.step[operand];
  return run;
}

int64_t Terms::step_along(size_t index, size_t operand) const {
  int64_t step = 0;
  for (size_t dim = 0; dim < shapes_[operand].size(); ++dim) {
    step += contraction_.maps[operand][dim].coefficients[index] * strides_[operand][dim];
  }
  return step;
}

std::optional<int64_t> element_placed_at(int64_t place, const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return std::nullopt;
  std::vector<int> dims = row_major(shape.size());
  std::erase_if(dims, [&](int dim) { return shape[dim] == 1 || strides[dim] == 0; });
  std::ranges::sort(dims, {}, [&](int dim) { return -std::abs(strides[dim]); });
  return search(place - affine_range(strides, 0, shape).first, dims, shape, strides);
}

}  // namespace tenun::check
