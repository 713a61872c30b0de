#include "ops/contraction_gradient.h"

#include <algorithm>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

constexpr int kNone = -1;

/// One dimension of the operand, which is read at `stride * index + dilation * tap + offset`.
struct Axis {
  Size size = 0;
  int64_t offset = 0;
  int index = kNone;
  int64_t stride = 1;
  int tap = kNone;
  int64_t dilation = 1;
  int64_t taps = 1;

  /// Whether the windows lie side by side, so that `index` and `tap` are the two digits of a position.
  bool tiled() const { return stride > 1 && dilation == 1 && taps == stride; }
  /// The distance between the positions of one phase.
  int64_t period() const { return tiled() ? 1 : stride; }
};

/// The positions `start + period * q` of an axis, which the taps `first_tap + tap_step * t` reach.
struct Phase {
  int64_t start = 0;
  Size positions = 0;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  int64_t taps = 1;
};

/// The phases that some tap reaches.
std::vector<Phase> phases_of(const Axis& axis) {
  if (axis.tiled()) return {{.positions = axis.size}};
  const int64_t step = axis.stride / std::gcd(axis.stride, axis.dilation);
  std::vector<Phase> phases;
  for (int64_t tap = 0; tap < std::min(step, axis.taps); ++tap) {
    const int64_t reached = axis.offset + axis.dilation * tap;
    const int64_t start = reached - floor_div(reached, axis.stride) * axis.stride;
    if (start >= axis.size) continue;
    phases.push_back({start, ceil_div(axis.size - start, axis.stride), tap, step, ceil_div(axis.taps - tap, step)});
  }
  return phases;
}

class Differentiator {
 public:
  Differentiator(const Contraction& contraction, int operand, const Shape& shape, const Tensor& gradient,
                 const Tensor& other)
      : shape_(shape), gradient_(gradient), other_(other), extents_(gradient.shape()) {
    extents_.insert(extents_.end(), contraction.reduced.begin(), contraction.reduced.end());
    axis_of_.assign(extents_.size(), kNone);
    for (const Affine& map : contraction.maps.at(operand)) add_axis(map);
    if (other) other_maps_ = contraction.maps.at(1 - operand);
  }

  Tensor gradient() const {
    std::vector<std::vector<Phase>> phases;
    Shape counts;
    bool covered = true;
    for (const Axis& axis : axes_) {
      counts.push_back(std::ssize(phases.emplace_back(phases_of(axis))));
      covered = covered && counts.back() == std::min<Size>(axis.period(), axis.size);
    }
    if (element_count(counts) == 0 || element_count(shape_) == 0) return zeros(dtype(), shape_);
    Sizes choice(axes_.size());
    const auto chosen = [&] {
      std::vector<Phase> phase;
      for (size_t dim = 0; dim < axes_.size(); ++dim) phase.push_back(phases[dim][choice[dim]]);
      return phase;
    };
    if (covered && element_count(counts) == 1) return part(chosen());
    Tensor whole = covered ? prim::blank({dtype(), shape_}) : zeros(dtype(), shape_);
    do {
      whole = interleave(whole, chosen());
    } while (advance(choice, counts));
    return whole;
  }

 private:
  DType dtype() const { return arithmetic_type(gradient_.dtype()); }

  void add_axis(const Affine& map) {
    const int dim = static_cast<int>(axes_.size());
    Axis axis{.size = shape_.at(dim), .offset = map.offset};
    bool solvable = true;
    for (int index = 0; index < std::ssize(extents_); ++index) {
      const int64_t coefficient = map.coefficients[index];
      if (coefficient == 0) continue;
      solvable = solvable && coefficient > 0 && axis_of_[index] == kNone && axis.tap == kNone;
      axis_of_[index] = dim;
      if (axis.index == kNone) {
        axis.index = index;
        axis.stride = coefficient;
      } else {
        axis.tap = index;
        axis.dilation = coefficient;
        axis.taps = extents_[index];
      }
    }
    // Solving for an index loses its bounds. Those of a result index come back as the bounds of the gradient.
    const auto in_result = [&](int index) { return index != kNone && index < gradient_.rank(); };
    const bool whole = axis.index != kNone && axis.tap == kNone && axis.stride == 1 && axis.offset == 0 &&
                       extents_[axis.index] == axis.size;
    if (!solvable || !(whole || (in_result(axis.index) && !in_result(axis.tap)))) {
      throw UsageError(
          "cannot differentiate a contraction that reads dimension {} of the shape {} at {} . indices + {}", dim,
          shape_, map.coefficients, map.offset);
    }
    axes_.push_back(axis);
  }

  Tensor interleave(const Tensor& whole, const std::vector<Phase>& phase) const {
    Strides strides = row_major_strides(shape_);
    Size offset = 0;
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      offset += phase[dim].start * strides[dim];
      strides[dim] *= axes_[dim].period();
    }
    return prim::update(whole, part(phase), std::move(strides), offset);
  }

  /// The gradient at the positions of one phase of each axis.
  Tensor part(const std::vector<Phase>& phase) const {
    // Each old index becomes an affine function of the new ones, which are equally many.
    const int indices = static_cast<int>(extents_.size());
    std::vector<Affine> old(indices, Affine{Sizes(indices)});
    Shape result, joined, positions, before;
    for (size_t dim = 0; dim < axes_.size(); ++dim) {
      const Axis& axis = axes_[dim];
      old[axis.index].coefficients[result.size()] = 1;
      positions.push_back(phase[dim].positions);
      if (axis.tiled()) {
        old[axis.tap].coefficients[result.size() + 1] = 1;
        result.insert(result.end(), {extents_[axis.index], axis.taps});
        joined.push_back(extents_[axis.index] * axis.taps);
        before.push_back(axis.offset);
      } else {
        old[axis.index].offset = (phase[dim].start - axis.offset - axis.dilation * phase[dim].first_tap) / axis.stride;
        result.push_back(phase[dim].positions);
        joined.push_back(phase[dim].positions);
        before.push_back(0);
      }
    }

    Contraction contraction{Aggregate::Sum, {}, {}};
    for (int index = 0; index < indices; ++index) {
      const size_t next = result.size() + contraction.reduced.size();
      const int dim = axis_of_[index];
      if (dim == kNone) {
        old[index].coefficients[next] = 1;
        contraction.reduced.push_back(extents_[index]);
      } else if (const Axis& axis = axes_[dim]; index == axis.tap && !axis.tiled()) {
        old[index].coefficients[next] = phase[dim].tap_step;
        old[index].offset = phase[dim].first_tap;
        old[axis.index].coefficients[next] = -axis.dilation * phase[dim].tap_step / axis.stride;
        contraction.reduced.push_back(phase[dim].taps);
      }
    }

    contraction.maps.emplace_back(old.begin(), old.begin() + gradient_.rank());
    if (other_) contraction.maps.push_back(substitute(other_maps_, old));
    const Tensor sums = other_ ? prim::contract(std::move(result), std::move(contraction), gradient_, other_)
                               : prim::contract(std::move(result), std::move(contraction), gradient_);
    return prim::pad(reshape(sums, std::move(joined)), std::move(positions), std::move(before), {sums.dtype(), 0});
  }

  static std::vector<Affine> substitute(const std::vector<Affine>& maps, const std::vector<Affine>& old) {
    std::vector<Affine> result;
    for (const Affine& map : maps) {
      Affine& composed = result.emplace_back(Affine{Sizes(old.size()), map.offset});
      for (size_t index = 0; index < old.size(); ++index) {
        composed.offset += map.coefficients[index] * old[index].offset;
        for (size_t term = 0; term < old.size(); ++term) {
          composed.coefficients[term] += map.coefficients[index] * old[index].coefficients[term];
        }
      }
    }
    return result;
  }

  const Shape& shape_;
  const Tensor& gradient_;
  const Tensor& other_;
  Shape extents_;
  std::vector<Affine> other_maps_;
  std::vector<Axis> axes_;
  std::vector<int> axis_of_;  ///< By index.
};

}  // namespace

Tensor contraction_gradient(const Contraction& contraction, int operand, const Shape& shape, const Tensor& gradient,
                            const Tensor& other) {
  if (contraction.aggregate != Aggregate::Sum || contraction.maps.size() != (other ? 2 : 1)) {
    throw UsageError("the gradient of a contraction needs a sum, and the other operand if there are two");
  }
  return Differentiator(contraction, operand, shape, gradient, other).gradient();
}

}  // namespace tenun::ops
