#include "graph/op.h"

#include <array>
#include <climits>

#include "platform/error.h"

namespace tenun {
namespace {

constexpr OpInfo structural(Op op, std::string_view name, OpClass op_class, int least, int most) {
  return {op, name, op_class, least, most, Domain::Any, 0};
}

constexpr OpInfo elementwise(Op op, std::string_view name, int operands, Domain domain, int cost = 1) {
  return {op, name, OpClass::Elementwise, operands, operands, domain, cost};
}

constexpr std::array kOps = {
    structural(Op::Input, "input", OpClass::Source, 0, 0),
    structural(Op::Parameter, "parameter", OpClass::Source, 0, 0),
    structural(Op::Constant, "constant", OpClass::Source, 0, 0),
    structural(Op::Iota, "iota", OpClass::Source, 0, 0),
    structural(Op::Blank, "blank", OpClass::Source, 0, 0),
    structural(Op::View, "view", OpClass::Movement, 1, 1),
    structural(Op::Pad, "pad", OpClass::Movement, 1, 1),
    structural(Op::Gather, "gather", OpClass::Movement, 2, 2),
    structural(Op::Pack, "pack", OpClass::Anchor, 1, 2),
    structural(Op::Update, "update", OpClass::Anchor, 2, 3),
    structural(Op::Scatter, "scatter", OpClass::Anchor, 3, 3),
    structural(Op::Contract, "contract", OpClass::Anchor, 1, 2),
    structural(Op::Scan, "scan", OpClass::Anchor, 1, 1),
    structural(Op::Sort, "sort", OpClass::Anchor, 2, 3),
    structural(Op::Composite, "composite", OpClass::Anchor, 1, 16),
    structural(Op::Loop, "loop", OpClass::Anchor, 1, INT_MAX),
    elementwise(Op::Cast, "cast", 1, Domain::Any),
    elementwise(Op::Bitcast, "bitcast", 1, Domain::Any, 0),
    elementwise(Op::Neg, "neg", 1, Domain::Number),
    elementwise(Op::Abs, "abs", 1, Domain::Number),
    elementwise(Op::Not, "not", 1, Domain::Bits),
    elementwise(Op::Floor, "floor", 1, Domain::Float),
    elementwise(Op::Ceil, "ceil", 1, Domain::Float),
    elementwise(Op::Trunc, "trunc", 1, Domain::Float),
    elementwise(Op::Round, "round", 1, Domain::Float),
    elementwise(Op::Sqrt, "sqrt", 1, Domain::Float, 8),
    elementwise(Op::Exp, "exp", 1, Domain::Float, 20),
    elementwise(Op::Expm1, "expm1", 1, Domain::Float, 25),
    elementwise(Op::Log, "log", 1, Domain::Float, 25),
    elementwise(Op::Log1p, "log1p", 1, Domain::Float, 30),
    elementwise(Op::Sin, "sin", 1, Domain::Float, 40),
    elementwise(Op::Cos, "cos", 1, Domain::Float, 40),
    elementwise(Op::Tanh, "tanh", 1, Domain::Float, 30),
    elementwise(Op::Erf, "erf", 1, Domain::Float, 30),
    elementwise(Op::Add, "add", 2, Domain::Number),
    elementwise(Op::Sub, "sub", 2, Domain::Number),
    elementwise(Op::Mul, "mul", 2, Domain::Number),
    elementwise(Op::Div, "div", 2, Domain::Number, 6),
    elementwise(Op::Rem, "rem", 2, Domain::Number, 40),
    elementwise(Op::Pow, "pow", 2, Domain::Float, 80),
    elementwise(Op::Max, "max", 2, Domain::Ordered, 2),
    elementwise(Op::Min, "min", 2, Domain::Ordered, 2),
    elementwise(Op::And, "and", 2, Domain::Bits),
    elementwise(Op::Or, "or", 2, Domain::Bits),
    elementwise(Op::Xor, "xor", 2, Domain::Bits),
    elementwise(Op::Shl, "shl", 2, Domain::Integer),
    elementwise(Op::Shr, "shr", 2, Domain::Integer),
    elementwise(Op::Random, "random", 2, Domain::U64, 100),
    elementwise(Op::Eq, "eq", 2, Domain::Ordered),
    elementwise(Op::Ne, "ne", 2, Domain::Ordered),
    elementwise(Op::Lt, "lt", 2, Domain::Ordered),
    elementwise(Op::Le, "le", 2, Domain::Ordered),
    elementwise(Op::Select, "select", 3, Domain::Any),
};

constexpr bool follows_the_enum() {
  for (size_t row = 0; row < kOps.size(); ++row) {
    if (kOps[row].op != static_cast<Op>(row)) return false;
  }
  return kOps.back().op == Op::Select;
}
static_assert(follows_the_enum());

}  // namespace

std::span<const OpInfo> all_ops() { return kOps; }
const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }

bool contains(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Any: return true;
    case Domain::Ordered: return !is_half(dtype);
    case Domain::Number: return !is_half(dtype) && dtype != DType::Bool;
    case Domain::Float: return is_float(dtype) && !is_half(dtype);
    case Domain::Bits: return !is_float(dtype);
    case Domain::Integer: return is_integer(dtype);
    case Domain::U64: return dtype == DType::U64;
  }
  return false;
}

DType result_type(Op op, std::span<const DType> operands, DType requested) {
  if (!is_elementwise(op) || std::ssize(operands) != info(op).min_operands) {
    throw UsageError("{}: is no elementwise primitive of {} operands", op, operands.size());
  }
  if (op == Op::Select) {
    if (operands[0] != DType::Bool) throw UsageError("select: the condition is {}, not bool", operands[0]);
    operands = operands.subspan(1);
  }
  const DType dtype = operands.front();
  if (operands.back() != dtype) throw UsageError("{}: the types {} and {} differ", op, dtype, operands.back());
  if (!contains(info(op).domain, dtype)) throw UsageError("{}: is not defined for {}", op, dtype);
  if (op == Op::Bitcast && (size_of(dtype) != size_of(requested) || dtype == DType::Bool || requested == DType::Bool)) {
    throw UsageError("bitcast: cannot reinterpret {} as {}", dtype, requested);
  }
  if (op == Op::Cast || op == Op::Bitcast) return requested;
  return is_comparison(op) ? DType::Bool : dtype;
}

std::string_view to_text(Aggregate aggregate) {
  constexpr std::array<std::string_view, 5> kNames = {"sum", "product", "max", "min", "assign"};
  return kNames[static_cast<size_t>(aggregate)];
}

Op combiner(Aggregate aggregate) {
  switch (aggregate) {
    case Aggregate::Sum: return Op::Add;
    case Aggregate::Product: return Op::Mul;
    case Aggregate::Max: return Op::Max;
    case Aggregate::Min: return Op::Min;
    case Aggregate::Assign: break;
  }
  throw UsageError("only a scatter can aggregate by assignment");
}

Scalar identity(Aggregate aggregate, DType dtype) {
  switch (combiner(aggregate)) {
    case Op::Add: return Scalar::from_integer(dtype, 0);
    case Op::Mul: return Scalar::from_integer(dtype, 1);
    case Op::Max: return Scalar::lowest(dtype);
    default: return Scalar::highest(dtype);
  }
}

}  // namespace tenun
