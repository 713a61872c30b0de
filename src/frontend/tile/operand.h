#pragma once

#include <span>
#include <variant>

#include "frontend/tile/tape.h"

namespace tenun::tile {

/// A literal, a dimension, a number that the caller has passed, or the result of arithmetic on those. It is known while
/// the program is recorded, and takes the type of the tensors that it meets.
struct Number {
  Scalar value;         ///< Bool, I64 or F64.
  bool varies = false;  ///< It comes from the caller, and so stays out of the plan.
};

using Operand = std::variant<Value, Number>;

/// The type that the operands have in common: a float over an integer over a Bool, and the wider of one kind. A number
/// counts only if it is of a higher kind than the tensors, or does not fit their type.
DType common_type(std::span<const Operand> operands);

/// Arithmetic takes Bools as I32, and a function such as `exp` takes all that is no float as F32.
constexpr DType as_number(DType dtype) { return dtype == DType::Bool ? DType::I32 : dtype; }
constexpr DType as_float(DType dtype) { return is_float(dtype) ? dtype : DType::F32; }

Value value_of(const Operand& operand, DType dtype);
inline Value value_of(const Operand& operand) { return value_of(operand, common_type({&operand, 1})); }

/// Throws UsageError unless the operand is a whole number. `role` is a phrase such as "a size".
int64_t integer_of(const Operand& operand, std::string_view role);

}  // namespace tenun::tile
