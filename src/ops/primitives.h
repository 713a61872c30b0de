#pragma once

#include <span>
#include <vector>

#include "record/tensor.h"

/// The primitives of graph/node.h and graph/evaluate.h as functions of tensors. They convert nothing: types must match,
/// and an elementwise operand has the result's shape or is a scalar. All other operations are written over these.
namespace tenun::prim {

/// A value that is part of the plan, for the fixed numbers of a formula.
Tensor constant(Scalar value, Shape shape = {});
/// A scalar that travels beside the plan, for every number that a user passes.
Tensor parameter(Scalar value);
Tensor iota(DType dtype, Shape shape);
Tensor blank(ValueType type);

Tensor view(const Tensor& source, Shape shape, Strides strides, Size offset = 0);
/// It is recorded even where it adds nothing, so that a graph has one structure at all sizes.
Tensor pad(const Tensor& source, Shape shape, Sizes before, Scalar fill);
Tensor update(const Tensor& base, const Tensor& value, Strides strides, Size offset);
Tensor gather(const Tensor& source, const Tensor& indices, int axis);
Tensor scatter(const Tensor& base, const Tensor& indices, const Tensor& values, int axis, Aggregate aggregate);

Tensor scan(const Tensor& source, int axis, Aggregate aggregate);
/// The positions are I32 wherever that is ample.
Tensor sort(const Tensor& matrix, bool descending, const Tensor& first, Size count);
Tensor contract(Shape shape, Contraction contraction, const Tensor& operand);
/// Factors of a half type give an F32 result. Those of F32 have the precision of the open `ops::Tf32Scope`.
Tensor contract(Shape shape, Contraction contraction, const Tensor& a, const Tensor& b);

Tensor cast(const Tensor& source, DType dtype);
Tensor bitcast(const Tensor& source, DType dtype);
Tensor unary(Op op, const Tensor& operand);
Tensor binary(Op op, const Tensor& a, const Tensor& b);
Tensor select(const Tensor& condition, const Tensor& a, const Tensor& b);

}  // namespace tenun::prim
