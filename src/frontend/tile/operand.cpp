#include "frontend/tile/operand.h"

#include "frontend/tile/algebra.h"
#include "platform/error.h"

namespace tenun::tile {
namespace {

DType promote(DType a, DType b) {
  if (size_of(a) < size_of(b)) std::swap(a, b);
  if (a == b || b == DType::Bool) return a;
  if (a == DType::Bool) return b;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_float(a)) return arithmetic_type(a);
  if (size_of(a) > size_of(b) && (is_signed_integer(a) || !is_signed_integer(b))) return a;
  if (size_of(a) == 8 && (a == DType::U64 || b == DType::U64)) {
    throw UsageError("no type holds both {} and {}. Convert one with as_int or as_uint", a, b);
  }
  return size_of(a) == 1 ? DType::I16 : size_of(a) == 2 ? DType::I32 : DType::I64;
}

bool fits(int64_t integer, DType dtype) {
  return dtype == DType::U64 ? integer >= 0 : Scalar::from_integer(dtype, integer).to_integer() == integer;
}

}  // namespace

DType common_type(std::span<const Operand> operands) {
  DType dtype = DType::Bool;
  for (const Operand& operand : operands) {
    if (const auto* value = std::get_if<Value>(&operand)) dtype = promote(dtype, value->dtype());
  }
  for (const Operand& operand : operands) {
    const auto* number = std::get_if<Number>(&operand);
    if (number == nullptr || number->value.dtype == DType::Bool || is_float(dtype)) continue;
    if (is_float(number->value.dtype)) return DType::F32;
    dtype = as_number(dtype);
    const int64_t integer = number->value.to_integer();
    if (!fits(integer, dtype)) dtype = promote(dtype, fits(integer, DType::I32) ? DType::I32 : DType::I64);
  }
  return dtype;
}

Value value_of(const Operand& operand, DType dtype) {
  if (const auto* value = std::get_if<Value>(&operand)) return cast(*value, dtype);
  const auto [value, varies] = std::get<Number>(operand);
  return {varies ? prim::parameter(tenun::cast(value, dtype)) : prim::constant(tenun::cast(value, dtype))};
}

int64_t integer_of(const Operand& operand, std::string_view role) {
  const auto* number = std::get_if<Number>(&operand);
  if (number == nullptr) {
    throw UsageError("{} is made of dimensions and literals, but this is a tensor {}", role,
                     std::get<Value>(operand).tensor);
  }
  const Scalar integer = tenun::cast(number->value, DType::I64);
  if (integer.to_double() != number->value.to_double()) {
    throw UsageError("{} is a whole number, but this is {}", role, number->value);
  }
  return integer.to_integer();
}

}  // namespace tenun::tile
