// The contraction primitive reads zero out of bounds, and zero times infinity is NaN, where Tile leaves the term out.
//
// So the box of indices is cut into an interior, in which no bound breaks, and its edges. The interior is an ordinary
// contraction: for a padded convolution, one without padding. In an edge, each factor gets a broadcast dimension for
// each bound that the other breaks. Both are then out of bounds together, and the term is zero times zero. That alone
// would be right for the whole box, but would make each pixel of a convolution a matrix product of its own.

#include "frontend/tile/edges.h"

#include <algorithm>
#include <cstdlib>

#include "frontend/tile/movement.h"
#include "ops/arithmetic.h"

namespace tenun::tile {
namespace {

/// Enough for a convolution in three dimensions.
constexpr size_t kMaxParts = 27;

/// From `first` up to but not including `end`.
struct Interval {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

/// A box within the space's.
struct Part {
  Sizes start;
  Shape extents;

  bool is_empty() const {
    return std::ranges::any_of(extents, [](int64_t extent) { return extent <= 0; });
  }

  /// `position` over the part's own indices, which count from its start.
  Affine localize(Affine position) const {
    for (size_t index = 0; index < start.size(); ++index) {
      position.offset += position.coefficients[index] * start[index];
      if (extents[index] == 1) position.coefficients[index] = 0;
    }
    return position;
  }

  Part narrowed(size_t index, Interval values) const {
    Part part = *this;
    const int64_t first = std::max<int64_t>(values.first, 0);
    part.start[index] += first;
    part.extents[index] = std::min<int64_t>(values.end, extents[index]) - first;
    return part;
  }
};

enum class Holds : uint8_t { Always, Sometimes };

/// The values of one of the bound's indices for which it holds, whatever the others are or for some of them.
Interval values_where(Holds holds, const Bound& bound, const Part& part, size_t index) {
  Affine others = part.localize(bound.index.numerator);
  others.coefficients[index] = 0;
  auto [least, greatest] = range_of(others, part.extents);
  if (holds == Holds::Sometimes) std::swap(least, greatest);
  const int64_t step = bound.index.numerator.coefficients[index];
  const int64_t low = -least;
  const int64_t high = bound.size - 1 - greatest;
  return {ceil_div(step > 0 ? low : high, step), floor_div(step > 0 ? high : low, step) + 1};
}

/// The interior along the index that moves the bound furthest, then the edges on both sides. Some may be empty.
std::vector<Part> split(const Part& part, const Bound& bound) {
  Sizes reaches = bound.index.numerator.coefficients;
  for (size_t index = 0; index < reaches.size(); ++index) {
    reaches[index] = std::abs(reaches[index]) * (part.extents[index] - 1);
  }
  const size_t index = std::ranges::max_element(reaches) - reaches.begin();
  if (reaches[index] == 0) return {part};
  const Interval inside = values_where(Holds::Always, bound, part, index);
  if (inside.size() <= 0) return {part};
  return {part.narrowed(index, inside), part.narrowed(index, {0, inside.first}),
          part.narrowed(index, {inside.end, part.extents[index]})};
}

/// Drops the values for which the bound never holds, such as the first tap at an image's first row.
Part trim(Part part, const Bound& bound) {
  for (size_t index = 0; index < part.extents.size() && !part.is_empty(); ++index) {
    if (bound.index.numerator.coefficients[index] == 0) continue;
    part = part.narrowed(index, values_where(Holds::Sometimes, bound, part, index));
  }
  return part;
}

/// Disjoint parts that hold all the terms that count.
std::vector<Part> parts_of(const Space& space) {
  std::vector<Part> parts{{Sizes(space.extents.size()), space.extents}};
  for (const Access& access : space.operands) {
    for (const Bound& bound : access) {
      if (!space.breaks(bound) || 3 * parts.size() > kMaxParts) continue;
      std::vector<Part> finer;
      for (const Part& part : parts) {
        for (const Part& piece : split(part, bound)) finer.push_back(trim(piece, bound));
      }
      std::erase_if(finer, [](const Part& part) { return part.is_empty(); });
      parts = std::move(finer);
    }
  }
  return parts;
}

/// A view of a factor, and the position at which a part reads it.
struct Factor {
  Shape shape;
  Placement placement;
  std::vector<Affine> map;
};

/// The sums over one part. Each factor is cropped to what the part reaches, since schedules look for whole filters.
Tensor sum_part(const Space& space, const Part& part, const std::array<Tensor, 2>& operands) {
  const auto rank = static_cast<int64_t>(space.rank);
  const Shape shape(part.extents.begin(), part.extents.begin() + rank);
  std::array<Factor, 2> factors;
  for (const size_t own : {0, 1}) {
    const Strides strides = row_major_strides(operands[own].shape());
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      const Bound& bound = space.operands[own][dim];
      Affine position = part.localize(bound.index.numerator);
      const auto [least, greatest] = range_of(position, part.extents);
      const Interval reached{std::max<int64_t>(least, 0), std::min(greatest + 1, bound.size)};
      if (reached.size() <= 0) return ops::zeros(operands[own].dtype(), shape);
      position.offset -= reached.first;
      const auto add_dimension = [&](Factor& factor, int64_t stride) {
        factor.shape.push_back(reached.size());
        factor.placement.strides.push_back(stride);
        factor.placement.offset += reached.first * stride;
        factor.map.push_back(position);
      };
      add_dimension(factors[own], strides[dim]);
      if (least < 0 || greatest >= bound.size) add_dimension(factors[1 - own], 0);
    }
  }
  const auto view = [&](size_t operand) {
    const Factor& factor = factors[operand];
    return prim::view(operands[operand], factor.shape, factor.placement.strides, factor.placement.offset);
  };
  const Tensor a = view(0);
  const Tensor b = view(1);
  const Shape reduced(part.extents.begin() + rank, part.extents.end());
  return prim::contract(shape, {Aggregate::Sum, reduced, {factors[0].map, factors[1].map}}, a, b);
}

/// Whether two of the parts have terms of one element of the result, whose indices are the first `rank`.
bool share_results(const std::vector<Part>& parts, size_t rank) {
  const auto overlap = [&](const Part& a, const Part& b) {
    for (size_t index = 0; index < rank; ++index) {
      const int64_t end = std::min(a.start[index] + a.extents[index], b.start[index] + b.extents[index]);
      if (end <= std::max(a.start[index], b.start[index])) return false;
    }
    return true;
  };
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    if (std::any_of(parts.begin(), part, [&](const Part& earlier) { return overlap(earlier, *part); })) return true;
  }
  return false;
}

}  // namespace

Tensor sum_products_within(const Space& space, const Tensor& a, const Tensor& b) {
  const std::vector<Part> parts = parts_of(space);
  const ValueType type{a.dtype(), space.result_extents()};
  const auto in_result = [&](const Sizes& numbers) {
    return Sizes(numbers.begin(), numbers.begin() + static_cast<int64_t>(space.rank));
  };
  if (parts.size() == 1 || share_results(parts, space.rank)) {
    Tensor total;
    for (const Part& part : parts) {
      const Tensor sums = padded_if_needed(sum_part(space, part, {a, b}), type.shape, in_result(part.start));
      total = total ? ops::binary(Op::Add, total, sums) : sums;
    }
    return total;
  }
  int64_t written = 0;
  for (const Part& part : parts) written += element_count(in_result(part.extents));
  Tensor result = written == element_count(type.shape) ? prim::blank(type) : ops::zeros(type.dtype, type.shape);
  const Strides strides = row_major_strides(type.shape);
  for (const Part& part : parts) {
    result = prim::update(result, sum_part(space, part, {a, b}), strides, offset_of(in_result(part.start), strides));
  }
  return result;
}

}  // namespace tenun::tile
