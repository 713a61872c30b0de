#pragma once

#include <functional>
#include <optional>

#include "graph/node.h"

/// Which elements of its operands one element of a node reads.
namespace tenun::check {

/// Terms of a contraction that are evenly spaced in each operand.
struct Run {
  int64_t count = 0;
  std::array<int64_t, 2> first = {};
  std::array<int64_t, 2> step = {};
};

/// The terms of one contraction, whose operands have these shapes and lie with these strides.
class Terms {
 public:
  Terms(const Node& contraction, std::vector<Shape> shapes, std::vector<Strides> strides);

  /// Leaves out the terms that read out of bounds, and tells whether there were any.
  bool for_each_run(int64_t element, const std::function<void(const Run&)>& visit) const;

 private:
  Run run_at(const Sizes& indices) const;
  int64_t step_along(size_t index, size_t operand) const;

  const Node& node_;
  const Contraction& contraction_;
  std::vector<Shape> shapes_;
  std::vector<Strides> strides_;
  std::optional<size_t> inner_;  ///< The index along which runs go.
};

/// The row-major number of the element of a value of `shape` that these strides put at `place`, if there is one.
std::optional<int64_t> element_placed_at(int64_t place, const Shape& shape, const Strides& strides);

}  // namespace tenun::check
