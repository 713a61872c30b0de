#include "ops/arithmetic.h"

#include "ops/movement.h"
#include "record/graph_builder.h"

namespace tenun::ops {
namespace {

Tensor operand_for(const Tensor& x, const Shape& shape) { return x.rank() == 0 ? x : expand(x, shape); }

}  // namespace

Tensor size_parameter(Size size) {
  if (!size.is_symbolic()) return prim::parameter(Scalar::from_integer(DType::I64, size));
  return reshape(GraphBuilder::upload_sizes({size}), {});
}

Tensor size_constant(const Tensor& like, Size size) {
  return size.is_symbolic() ? cast(size_parameter(size), like.dtype()) : constant(like, static_cast<double>(size));
}

Tensor positions(DType dtype, const Shape& shape, int dim) {
  dim = normalize_dim("positions", dim, static_cast<int>(shape.size()));
  Strides strides(shape.size());
  strides[dim] = 1;
  return prim::view(prim::iota(dtype, {shape[dim]}), shape, std::move(strides));
}

Tensor binary(Op op, const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0 || a.shape() == b.shape()) return prim::binary(op, a, b);
  const Shape shape = broadcast_shape(to_text(op), a.shape(), b.shape());
  const Tensor first = expand(a, shape);
  return prim::binary(op, first, expand(b, shape));
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast_shape("where", condition.shape(), broadcast_shape("where", a.shape(), b.shape()));
  const std::array operands = {operand_for(condition, shape), operand_for(a, shape), operand_for(b, shape)};
  return prim::select(operands[0], operands[1], operands[2]);
}

}  // namespace tenun::ops
