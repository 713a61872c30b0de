#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "graph/scalar.h"

namespace tenun {

/// The primitives. Those that are not elementwise are defined beside their attributes in node.h; the elementwise ones
/// are defined by `evaluate`.
// clang-format off
enum class Op : uint8_t {
  Input, Parameter, Constant, Iota, Blank,
  View, Pad, Gather,
  Pack, Update, Scatter, Contract, Scan, Sort, Composite, Loop,
  Cast, Bitcast,
  Neg, Abs, Not, Floor, Ceil, Trunc, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Erf,
  Add, Sub, Mul, Div, Rem, Pow, Max, Min, And, Or, Xor, Shl, Shr, Random,
  Eq, Ne, Lt, Le,
  Select,
};
// clang-format on

enum class OpClass : uint8_t {
  Source,       ///< Has no operands.
  Movement,     ///< Each element is found by indexing, so it can be folded into any reader.
  Anchor,       ///< Needs a kernel's loops to itself, and its result goes to memory.
  Elementwise,  ///< Each operand has the result's shape or is a scalar.
};

/// The operand types that an elementwise primitive takes. Only `Any` includes the half types.
enum class Domain : uint8_t { Any, Ordered, Number, Float, Bits, Integer, U64 };

struct OpInfo {
  Op op;
  std::string_view name;
  OpClass op_class;
  int min_operands;
  int max_operands;
  Domain domain;
  int cost;  ///< Roughly, in vector instructions.
};

std::span<const OpInfo> all_ops();
const OpInfo& info(Op op);
inline std::string_view to_text(Op op) { return info(op).name; }

inline bool is_elementwise(Op op) { return info(op).op_class == OpClass::Elementwise; }
constexpr bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Le; }
bool contains(Domain domain, DType dtype);

/// The type of an elementwise result; `requested` is that of a cast. Throws UsageError for operands it does not take.
DType result_type(Op op, std::span<const DType> operands, DType requested);

/// How a contraction, a scan or a scatter combines values. On Bool, Max is "any" and Min is "all". Assign is for
/// scatters.
enum class Aggregate : uint8_t { Sum, Product, Max, Min, Assign };

std::string_view to_text(Aggregate aggregate);
/// The binary primitive that combines two values, and the value that it leaves unchanged. Neither exists for Assign.
Op combiner(Aggregate aggregate);
Scalar identity(Aggregate aggregate, DType dtype);

}  // namespace tenun
