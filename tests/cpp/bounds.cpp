#include "bounds.h"

#include <algorithm>

#include "check/estimate.h"

namespace tenun::test {
namespace {

using check::roundoff;

constexpr Bounds kIncomparable = {.error = HUGE_VAL, .special = true};
/// Values up to this size are far from overflowing in any type that arithmetic is done in.
constexpr double kModerate = 1e15;

Bounds exactly(Scalar value) {
  const double number = value.to_double();
  if (!std::isfinite(number)) return {.low = 0, .high = 0, .whole = true, .special = true};
  return {.low = number, .high = number, .whole = number == std::trunc(number)};
}

/// Each element is one of `a` or of `b`.
Bounds either(const Bounds& a, const Bounds& b) {
  return {.low = std::min(a.low, b.low),
          .high = std::max(a.high, b.high),
          .error = std::max(a.error, b.error),
          .whole = a.whole && b.whole,
          .special = a.special || b.special,
          .unsigned_zero = a.unsigned_zero || b.unsigned_zero};
}

Bounds negated(Bounds a) {
  std::swap(a.low, a.high);
  a.low = -a.low;
  a.high = -a.high;
  return a;
}

/// The result of a correctly rounded operation, which agrees exactly wherever its operands do.
Bounds rounded(Bounds a, DType dtype) {
  const bool may_overflow = !(a.size() < (dtype == DType::F16 ? 6e4 : kModerate));
  if (may_overflow) a = {.error = a.error, .special = true, .unsigned_zero = a.unsigned_zero};
  if (a.error != 0) a.error = a.special ? HUGE_VAL : a.error + 2 * roundoff(dtype) * a.size();
  return a;
}

Bounds sum(const Bounds& a, const Bounds& b) {
  Bounds result = either(a, b);
  result.low = a.low + b.low;
  result.high = a.high + b.high;
  result.error = a.error + b.error;
  return result;
}

Bounds product(const Bounds& a, const Bounds& b) {
  Bounds result = either(a, b);
  const bool bounded = a.size() < kModerate && b.size() < kModerate;
  result.high = bounded ? a.size() * b.size() : HUGE_VAL;
  result.low = a.low >= 0 && b.low >= 0 ? a.low * b.low : -result.high;
  if (result.error != 0) result.error = bounded ? a.error * (b.size() + b.error) + b.error * a.size() : HUGE_VAL;
  return result;
}

Bounds quotient(const Bounds& a, const Bounds& b, DType dtype) {
  if (b.low - b.error < 0.1 || b.special) {
    if (a.error != 0 || b.error != 0 || b.unsigned_zero) return kIncomparable;
    return {.special = true, .unsigned_zero = a.unsigned_zero};
  }
  const double largest = 1 / (b.low - b.error);
  return rounded(product(a, {.low = 0, .high = largest, .error = b.error * largest * largest}), dtype);
}

/// A function within a few units in the last place, with the given range and steepest slope over `a`.
Bounds smooth(const Bounds& a, DType dtype, double low, double high, double slope) {
  Bounds result{.low = low, .high = high, .unsigned_zero = a.unsigned_zero};
  if (a.special || !(result.size() < kModerate)) return kIncomparable;
  result.error = slope * a.error + 10 * roundoff(dtype) * std::max(result.size(), 1.0);
  return result;
}

Bounds logarithm(const Bounds& a, DType dtype, double shift) {
  const double least = a.low + shift - a.error;
  return least > 0 ? smooth(a, dtype, std::log(least), std::log(a.high + shift), 1 / least) : kIncomparable;
}

Bounds exponential(const Bounds& a, DType dtype, double shift) {
  return smooth(a, dtype, std::exp(a.low) + shift, std::exp(a.high) + shift, std::exp(a.high + a.error));
}

Bounds float_elementwise(Op op, DType dtype, const Bounds& a, const Bounds& b) {
  Bounds result = either(a, b);
  switch (op) {
    case Op::Cast: return rounded(a, dtype);
    case Op::Neg: return negated(a);
    case Op::Abs:
      result.high = a.size();
      result.low = std::max(a.low, 0.0);
      result.unsigned_zero = false;
      return result;
    case Op::Add: return rounded(sum(a, b), dtype);
    case Op::Sub: return rounded(sum(a, negated(b)), dtype);
    case Op::Mul: return rounded(product(a, b), dtype);
    case Op::Div: return quotient(a, b, dtype);
    case Op::Max:
    case Op::Min:
    case Op::Select: return result;
    case Op::Exp: return exponential(a, dtype, 0);
    case Op::Expm1: return exponential(a, dtype, -1);
    case Op::Log: return logarithm(a, dtype, 0);
    case Op::Log1p: return logarithm(a, dtype, 1);
    case Op::Pow: return exponential(rounded(product(logarithm(a, dtype, 0), b), dtype), dtype, 0);
    case Op::Sin:
    case Op::Cos:
    case Op::Tanh:
    case Op::Erf: return smooth(a, dtype, -1, 1, 1.2);
    case Op::Sqrt:
      if (a.low < 1) return a.error == 0 ? Bounds{.special = true, .unsigned_zero = a.unsigned_zero} : kIncomparable;
      result.low = 1;
      result.whole = false;
      return rounded(result, dtype);
    default:  // Rem and the roundings, which jump.
      if (result.error != 0) return kIncomparable;
      result.high = std::ceil(a.size());
      result.low = -result.high;
      result.whole = result.whole || op != Op::Rem;
      result.special = result.special || op == Op::Rem;
      return result;
  }
}

/// Up to `count` terms aggregated in any order.
Bounds aggregated(Bounds term, Aggregate aggregate, int64_t count, DType dtype) {
  if (aggregate == Aggregate::Assign) return term;
  term.unsigned_zero = true;
  if (aggregate == Aggregate::Max || aggregate == Aggregate::Min) return term;
  const auto terms = static_cast<double>(std::max<int64_t>(count, 1));
  const bool is_sum = aggregate == Aggregate::Sum;
  // Roundings mostly cancel, but those of equal terms all go one way, and reach the classical bound.
  const double roundings = term.low == term.high ? std::max(terms / 2, 32.0) : 32;
  term.high = is_sum ? terms * term.size() : std::pow(std::max(term.size(), 1.0), terms);
  term.low = term.low >= 0 ? 0 : -term.high;
  if (term.whole && term.error == 0 && term.high * roundoff(dtype) < 1) return term;
  if (!is_sum || term.special || !(term.high < kModerate)) return kIncomparable;
  term.error = terms * term.error + roundings * roundoff(dtype) * term.high;
  term.whole = false;
  return term;
}

Bounds contracted(const Graph& graph, const Node& node, const Bounds& a, const Bounds& b) {
  const auto& contraction = node.get<Contraction>();
  const bool binary = node.operands.size() == 2;
  Bounds term = binary ? product(a, b) : a;
  const Shape extents = index_extents(node);
  bool reads_identity = element_count(extents) == 0;
  for (size_t dim = 0; dim < contraction.maps[0].size() && !reads_identity; ++dim) {
    const Affine& affine = contraction.maps[0][dim];
    const auto [least, greatest] = affine_range(affine.coefficients, affine.offset, extents);
    reads_identity = least < 0 || greatest >= graph[node.operands[0]].shape()[dim];
  }
  if (reads_identity) term = either(term, exactly(identity(contraction.aggregate, node.dtype())));
  const int64_t count = element_count(contraction.reduced);
  return aggregated(term, contraction.aggregate, count, node.dtype());
}

Bounds float_bounds(const Graph& graph, const Node& node, const std::vector<Bounds>& earlier) {
  const auto operand = [&](size_t position) { return earlier[node.operands[position]]; };
  switch (node.op) {
    case Op::Input:
    case Op::Parameter: return {.low = -kLargestInput, .high = kLargestInput, .whole = true};
    case Op::Constant: return exactly(node.get<Scalar>());
    case Op::Blank: return exactly({node.dtype(), 0});
    case Op::View:
    case Op::Composite:
    case Op::Pack: return operand(0);
    case Op::Pad: return either(operand(0), exactly(node.get<Padding>().fill));
    case Op::Gather: return either(operand(0), exactly({node.dtype(), 0}));
    case Op::Update: return either(operand(0), operand(1));
    case Op::Scatter: {
      const auto& [axis, aggregate, is_unique] = node.get<Indexing>();
      const int64_t count = 1 + graph[node.operands[1]].shape()[axis];
      return aggregated(either(operand(0), operand(2)), aggregate, count, node.dtype());
    }
    case Op::Contract: return contracted(graph, node, operand(0), earlier[node.operands.back()]);
    case Op::Scan: {
      const auto& [axis, aggregate, is_unique] = node.get<Indexing>();
      return aggregated(operand(0), aggregate, node.shape()[axis], node.dtype());
    }
    case Op::Bitcast: return {.special = true};
    default:
      return float_elementwise(node.op, node.dtype(), operand(node.op == Op::Select ? 1 : 0),
                               earlier[node.operands.back()]);
  }
}

}  // namespace

Bounds bounds_of(const Graph& graph, const Node& node, const std::vector<Bounds>& earlier) {
  for (size_t position = 0; position < node.operands.size(); ++position) {
    const Bounds& operand = earlier[node.operands[position]];
    if (!operand.is_sharp() || (operand.undefined > 0 && (node.op != Op::Update || position > 0))) return kIncomparable;
    if (operand.error != 0 && (!is_float(node.dtype()) || node.op == Op::Bitcast)) return kIncomparable;
    // Nothing fixes the sign or the payload of a NaN.
    if (node.op == Op::Bitcast && (operand.special || operand.unsigned_zero)) return kIncomparable;
  }
  Bounds bounds{Scalar::lowest(node.dtype()).to_double(), Scalar::highest(node.dtype()).to_double(), 0, true};
  if (node.op == Op::Iota) bounds = {0, static_cast<double>(node.elements()), 0, true};
  if (node.op == Op::Shr && graph[node.operands[1]].op == Op::Constant) {
    const int64_t distance = graph[node.operands[1]].get<Scalar>().to_integer();
    if (distance >= 0 && distance < 8 * size_of(node.dtype())) {
      bounds.low = std::ldexp(bounds.low, -static_cast<int>(distance));
      bounds.high = std::floor(std::ldexp(bounds.high, -static_cast<int>(distance)));
    }
  }
  if (is_float(node.dtype())) bounds = float_bounds(graph, node, earlier);
  if (node.op == Op::Blank) bounds.undefined = node.elements();
  if (node.op == Op::Update) {
    bounds.undefined = std::max<int64_t>(earlier[node.operands[0]].undefined - graph[node.operands[1]].elements(), 0);
  }
  return bounds;
}

std::vector<Bounds> bounds_of(const Graph& graph) {
  std::vector<Bounds> bounds;
  bounds.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) bounds.push_back(bounds_of(graph, node, bounds));
  return bounds;
}

}  // namespace tenun::test
