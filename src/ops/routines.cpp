#include "ops/routines.h"

#include <algorithm>

#include "record/recorder.h"

namespace tenun::ops {
namespace {

/// A routine passes over a matrix many times. So that must fit a core's caches, unless it has too few columns for a
/// blocked algorithm to do better.
bool fits(Size rows, Size columns) {
  constexpr int64_t kMaxNarrowColumns = 16;
  constexpr int64_t kMaxNarrowElements = 1 << 20;
  const Size elements = rows * columns;
  return elements <= kMaxCachedElements || (columns <= kMaxNarrowColumns && elements <= kMaxNarrowElements);
}

/// By slot.
std::array<const Tensor*, routine::kInfo> parts_of(const RoutineCall::Arguments& arguments) {
  const auto& [matrix, sides, vector] = arguments;
  return {&matrix.real, &matrix.imaginary, &sides.real, &sides.imaginary, &vector.real, &vector.imaginary};
}

}  // namespace

bool has_routines() {
  static const bool has_them = Recorder::instance().borrow().backend.runs_matrix_routines();
  return has_them;
}

bool RoutineCall::takes(const Arguments& arguments) {
  const auto is_empty = [](const Tensor* part) { return *part && part->elements() == 0; };
  const Complex& held = arguments.matrix.real ? arguments.matrix : arguments.sides;
  return has_routines() && fits(held.dim(0), held.dim(1)) && std::ranges::none_of(parts_of(arguments), is_empty);
}

RoutineCall::RoutineCall(Composite::Function function, Arguments arguments, std::initializer_list<int64_t> options)
    : function_(function), arguments_(std::move(arguments)), options_{0} {
  const auto given = parts_of(arguments_);
  for (size_t slot = 0; slot < given.size(); ++slot) options_[0] |= *given[slot] ? 1 << slot : 0;
  options_.insert(options_.end(), options);
}

Complex RoutineCall::matrices() const {
  const Complex& replaced = arguments_.sides.real ? arguments_.sides : arguments_.matrix;
  return parts(arguments_.sides.real ? routine::kSides : routine::kMatrix, replaced.shape(), replaced);
}

Tensor RoutineCall::pivots() const { return result(routine::kVector, {DType::I32, vector_shape()}); }
Complex RoutineCall::scales() const { return parts(routine::kVector, vector_shape(), arguments_.matrix); }
Tensor RoutineCall::info() const { return result(routine::kInfo, {DType::I32, {arguments_.matrix.dim(2)}}); }

Shape RoutineCall::vector_shape() const {
  const Complex& a = arguments_.matrix;
  return {std::min(a.dim(0), a.dim(1)), 1, a.dim(2)};
}

Complex RoutineCall::parts(int slot, const Shape& shape, const Complex& like) const {
  const ValueType type{like.dtype(), shape};
  return {result(slot, type), like.imaginary ? result(slot + 1, type) : Tensor()};
}

Tensor RoutineCall::result(int slot, ValueType type) const {
  const Tensor definition = prim::blank(type);
  std::vector<const Tensor*> operands = {&definition};
  std::ranges::copy_if(parts_of(arguments_), std::back_inserter(operands),
                       [](const Tensor* part) { return static_cast<bool>(*part); });
  return GraphBuilder::record({Op::Composite, std::move(type), {}, Composite{function_, slot, options_}}, operands);
}

}  // namespace tenun::ops
