#include "ops/primitives.h"

#include <algorithm>

#include "graph/sorting.h"
#include "ops/tf32_scope.h"
#include "record/graph_builder.h"

namespace tenun::prim {
namespace {

template <typename Attribute = std::monostate>
Tensor record(Op op, ValueType type, std::initializer_list<const Tensor*> operands, Attribute attribute = {}) {
  return GraphBuilder::record({op, std::move(type), {}, std::move(attribute)}, operands);
}

Shape larger_shape(const Shape& a, const Shape& b) { return a.empty() ? b : a; }

}  // namespace

Tensor constant(Scalar value, Shape shape) { return record(Op::Constant, {value.dtype, std::move(shape)}, {}, value); }
Tensor parameter(Scalar value) { return GraphBuilder::parameter(value); }
Tensor iota(DType dtype, Shape shape) { return record(Op::Iota, {dtype, std::move(shape)}, {}); }
Tensor blank(ValueType type) { return record(Op::Blank, std::move(type), {}); }

Tensor view(const Tensor& source, Shape shape, Strides strides, Size offset) {
  bool identical = offset == 0 && shape == source.shape() && strides.size() == shape.size();
  Size dense = 1;
  for (size_t dim = shape.size(); identical && dim-- > 0; dense *= shape[dim]) {
    identical = shape[dim] == 1 || strides[dim] == dense;
  }
  if (identical) return source;
  return record(Op::View, {source.dtype(), std::move(shape)}, {&source}, Placement{std::move(strides), offset});
}

Tensor pad(const Tensor& source, Shape shape, Sizes before, Scalar fill) {
  return record(Op::Pad, {source.dtype(), std::move(shape)}, {&source}, Padding{std::move(before), fill});
}

Tensor update(const Tensor& base, const Tensor& value, Strides strides, Size offset) {
  return record(Op::Update, base.type(), {&base, &value}, Placement{std::move(strides), offset});
}

Tensor gather(const Tensor& source, const Tensor& indices, int axis) {
  return record(Op::Gather, {source.dtype(), indices.shape()}, {&source, &indices}, Indexing{axis});
}

Tensor scatter(const Tensor& base, const Tensor& indices, const Tensor& values, int axis, Aggregate aggregate) {
  return record(Op::Scatter, base.type(), {&base, &indices, &values}, Indexing{axis, aggregate});
}

Tensor scan(const Tensor& source, int axis, Aggregate aggregate) {
  return record(Op::Scan, source.type(), {&source}, Indexing{axis, aggregate});
}

Tensor sort(const Tensor& matrix, bool descending, const Tensor& first, Size count) {
  const DType dtype = matrix.dim(-1) <= kLongestI32Sort ? DType::I32 : DType::I64;
  return record(Op::Sort, {dtype, {matrix.dim(0), count}}, {&matrix, &first}, Sorting{descending});
}

Tensor contract(Shape shape, Contraction contraction, const Tensor& operand) {
  return record(Op::Contract, {operand.dtype(), std::move(shape)}, {&operand}, std::move(contraction));
}

Tensor contract(Shape shape, Contraction contraction, const Tensor& a, const Tensor& b) {
  contraction.allows_tf32 = a.dtype() == DType::F32 && ops::Tf32Scope::allows();
  return record(Op::Contract, {arithmetic_type(a.dtype()), std::move(shape)}, {&a, &b}, std::move(contraction));
}

Tensor cast(const Tensor& source, DType dtype) {
  return source.dtype() == dtype ? source : record(Op::Cast, {dtype, source.shape()}, {&source});
}

Tensor bitcast(const Tensor& source, DType dtype) {
  return source.dtype() == dtype ? source : record(Op::Bitcast, {dtype, source.shape()}, {&source});
}

Tensor unary(Op op, const Tensor& operand) { return record(op, operand.type(), {&operand}); }

Tensor binary(Op op, const Tensor& a, const Tensor& b) {
  return record(op, {is_comparison(op) ? DType::Bool : a.dtype(), larger_shape(a.shape(), b.shape())}, {&a, &b});
}

Tensor select(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Shape& shape = larger_shape(condition.shape(), larger_shape(a.shape(), b.shape()));
  return record(Op::Select, {a.dtype(), shape}, {&condition, &a, &b});
}

}  // namespace tenun::prim
