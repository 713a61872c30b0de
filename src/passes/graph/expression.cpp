#include "passes/graph/expression.h"

#include <algorithm>
#include <utility>

#include "passes/graph/rewrite.h"

namespace tenun {

Expr constant(Expr beside, Scalar value, Shape shape) {
  Layout layout = row_major(shape.size());
  return beside.add({Op::Constant, {value.dtype, std::move(shape)}, {}, value, std::move(layout)});
}

Expr literal(Expr like, double number) { return constant(like, Scalar::from_double(like.node().dtype(), number)); }

Expr size_value(Expr like, Size size) {
  if (!size.is_symbolic()) return literal(like, static_cast<double>(size));
  const Expr numbers = like.add({Op::Iota, {DType::I64, {size + 1}}, {}, {}, {0}});
  const Expr last = like.add({Op::View, {DType::I64, {}}, {numbers.id}, Placement{{}, size}});
  return apply(Op::Cast, {last}, like.node().dtype());
}

Expr apply(Op op, std::initializer_list<Expr> operands, DType cast_to) {
  const auto size = [](const Expr& each) { return std::pair(each.node().elements().estimate(), each.node().rank()); };
  const Expr largest = std::ranges::max(operands, {}, size);
  Node node{op, largest.node().type, {}, {}, largest.node().layout};
  std::vector<DType> dtypes;
  for (const Expr& operand : operands) {
    dtypes.push_back(operand.node().dtype());
    for (int dim = 0; dim < operand.node().rank(); ++dim)
      node.type.shape[dim] = std::max(node.shape()[dim], operand.node().shape()[dim]);
  }
  node.type.dtype = result_type(op, dtypes, cast_to);
  for (const Expr& operand : operands)
    node.operands.push_back(operand.node().rank() == 0 ? operand.id : broadcast(operand, node).id);
  return largest.add(std::move(node));
}

Expr fraction(Expr value) {
  const Expr scaled = value * 256;
  return abs(scaled - apply(Op::Round, {scaled}));
}

Expr view(Expr source, Shape shape, Strides strides, Layout layout) {
  const DType dtype = source.node().dtype();
  return source.add(
      {Op::View, {dtype, std::move(shape)}, {source.id}, Placement{std::move(strides)}, std::move(layout)});
}

Expr reshape(Expr source, const Shape& shape, Layout layout) {
  return view(source, shape, row_major_strides(shape), std::move(layout));
}

Expr broadcast(Expr source, const Node& like) {
  const Shape& shape = source.node().shape();
  if (shape == like.shape()) return source;
  Strides strides = row_major_strides(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) strides[dim] = 0;
  }
  strides.insert(strides.begin(), like.rank() - shape.size(), 0);
  return view(source, like.shape(), std::move(strides), like.layout);
}

Expr stored(Expr value) { return value.add({Op::Pack, value.node().type, {value.id}, {}, value.node().layout}); }

Expr masked(Expr value, Expr mask) {
  const Node like = value.node();
  return value.add({Op::Pack, like.type, {value.id, broadcast(mask, like).id}, {}, like.layout});
}

Node reduction(Aggregate aggregate, Expr value, const std::vector<int>& dims) {
  const Node& source = value.node();
  std::vector<int> walked;  // In the order of memory.
  std::ranges::copy_if(source.layout, std::back_inserter(walked),
                       [&](int dim) { return source.shape()[dim] > 1 && std::ranges::count(dims, dim) > 0; });
  const size_t count = source.rank() + walked.size();
  std::vector<Affine> map;
  for (int dim = 0; dim < source.rank(); ++dim) map.push_back(single_index(dim, count));
  ValueType type = source.type;
  Shape reduced;
  for (const int dim : walked) {
    map[dim] = single_index(source.rank() + reduced.size(), count);
    reduced.push_back(std::exchange(type.shape[dim], 1));
  }
  return {Op::Contract,
          std::move(type),
          {value.id},
          Contraction{aggregate, std::move(reduced), {std::move(map)}},
          source.layout};
}

Expr reduce_all(Aggregate aggregate, Expr value) {
  return reshape(reduce(aggregate, value, row_major(value.node().rank())), {}, {});
}

}  // namespace tenun
