#pragma once

#include <array>

#include "frontend/torch/call.h"

/// What all elementwise operators share: type promotion, broadcasting, and the strides of the result.
namespace tenun::bridge {

/// The promoted types that an operator computes natively. PyTorch refuses most of the others.
enum class Takes : uint8_t {
  All,
  Numbers,  ///< All but Bool.
  Floats,
  AsFloats,  ///< All, of which those that are no floats become the default float type.
  Bits,      ///< All but floats.
  Integers,
};

/// The arguments of a call by their position, converted to the type in which the arithmetic is done. An option or an
/// absent argument has no value.
struct Operands {
  const Call& call;
  DType promoted;  ///< The type of the result, unless that is Bool.
  std::array<Tensor, 6> values = {};

  const Tensor& operator[](size_t position) const { return values[position]; }
};

struct Elementwise {
  std::string_view names;
  /// A letter for each argument.
  ///   x  A tensor or a number that takes part in promotion, and is rounded to the promoted type.
  ///   w  The same, but a scalar keeps the precision of the arithmetic, so that `half * 1e-9` need not be zero.
  ///   v  A tensor or a number that is rounded to the promoted type but has no say in it.
  ///   n  A coefficient, which has no say either and keeps the precision of the arithmetic.
  ///   m  A mask of Bools.
  ///   -  An option, which the formula reads from the call.
  std::string_view roles;
  Takes takes;
  Tensor (*formula)(const Operands&);
};

/// The type to which the arguments with these `roles` are promoted.
at::ScalarType promoted_type(const Call& call, std::string_view roles);
/// An argument with the role `m`.
Tensor read_mask(const at::Tensor& mask);
/// Gives a result with the strides that follow from the arguments with these `roles`.
void give_elementwise(Call& call, std::string_view roles, Call::Result&& result);

inline bool is_bool(const c10::IValue& argument) {
  return argument.isBool() || (argument.isTensor() && argument.toTensor().scalar_type() == at::kBool);
}

std::vector<Operators::Entry> elementwise_operators(std::initializer_list<Elementwise> table);

}  // namespace tenun::bridge
