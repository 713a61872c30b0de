#pragma once

#include <optional>

#include "emit/stablehlo.h"
#include "emit/stablehlo_writer.h"

/// The primitives in StableHLO. No result is empty.
namespace tenun::hlo {

// stablehlo_elementwise.cpp

/// Gives a scalar if all operands are. `one` is the U32 scalar 1, from where XLA cannot see it.
Value elementwise(Writer& w, Op op, DType result, const std::vector<Value>& operands, const Value& one);
/// A scalar that XLA's simplifier cannot fold.
Value constant(Writer& w, Scalar number, const Value& one);

// stablehlo_math.cpp

/// A transcendental function of one operand, computed as on Tenun's other devices.
Value own_function(Writer& w, Op op, const Value& x, const Value& one);

// stablehlo_movement.cpp

Value view(Writer& w, const Value& source, const Shape& shape, const Placement& placement);
Value update(Writer& w, const Value& base, const Value& value, const Placement& placement,
             const std::optional<Value>& shift);

// stablehlo_indexing.cpp

/// In both, `indices` may have the size 1 off the axis where it stands for a whole slice.
Value gather(Writer& w, const Value& source, const Value& indices, const Shape& shape, int axis);
Value scatter(Writer& w, const Value& base, const Value& indices, const Value& values, Indexing along);

// stablehlo_contraction.cpp

Value contract(Writer& w, const Node& node, const std::vector<Value>& operands, ProductPrecision precision);
Value scan(Writer& w, const Value& source, Indexing along);

}  // namespace tenun::hlo
