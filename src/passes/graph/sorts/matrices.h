#pragma once

#include "passes/graph/expression.h"

/// Steps on matrices whose rows are sorted on their own.
namespace tenun::sorts {

inline Size rows_of(Expr matrix) { return matrix.node().shape()[0]; }
inline Size length_of(Expr matrix) { return matrix.node().shape()[1]; }
inline DType dtype_of(Expr value) { return value.node().dtype(); }

inline Expr reshaped(Expr source, const Shape& shape) { return reshape(source, shape, row_major(shape.size())); }

inline Expr columns(Expr matrix, Size first, Size count) {
  const ValueType type{dtype_of(matrix), {rows_of(matrix), count}};
  return matrix.add({Op::View, type, {matrix.id}, Placement{{length_of(matrix), 1}, first}, {0, 1}});
}

inline Expr padded(Expr matrix, Size before, Size length, Scalar fill) {
  return matrix.add(
      {Op::Pad, {fill.dtype, {rows_of(matrix), length}}, {matrix.id}, Padding{{0, before}, fill}, {0, 1}});
}

/// Each element's position along `dim`.
inline Expr positions(Expr beside, DType dtype, const Shape& shape, int dim) {
  Strides strides(shape.size());
  strides[dim] = 1;
  return view(beside.add({Op::Iota, {dtype, {shape[dim]}}, {}, {}, {0}}), shape, strides, row_major(shape.size()));
}

inline Expr gather(Expr source, Expr places) {
  const ValueType type{dtype_of(source), places.node().shape()};
  return source.add({Op::Gather, type, {source.id, places.id}, Indexing{1}, places.node().layout});
}

inline Expr running_sum(Expr matrix) {
  return matrix.add({Op::Scan, matrix.node().type, {matrix.id}, Indexing{1, Aggregate::Sum}, {0, 1}});
}

/// The first `count` columns of the matrix in which each value stands at its rank. A row has each rank once.
inline Expr placed(Expr values, Expr ranks, Size count) {
  const Expr base = values.add({Op::Blank, {dtype_of(values), {rows_of(values), count}}, {}, {}, {0, 1}});
  const Indexing along_rows{.axis = 1, .is_unique = true};
  return values.add({Op::Scatter, base.node().type, {base.id, ranks.id, values.id}, along_rows, {0, 1}});
}

/// The column of each row's first true element.
inline Expr first_where(Expr flags, DType index) {
  const Expr place = positions(flags, index, Shape(flags.node().shape()), 1);
  return reduce(Aggregate::Min, select(flags, place, constant(flags, Scalar::highest(index))), {1});
}

}  // namespace tenun::sorts
