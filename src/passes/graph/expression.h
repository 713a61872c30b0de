#pragma once

#include <initializer_list>
#include <vector>

#include "graph/graph.h"

namespace tenun {

/// A node that has a layout, with which the formulas of a pass add further nodes. Operands have one rank or are
/// scalars, and their dimensions of size 1 are broadcast.
struct Expr {
  Graph* graph = nullptr;
  NodeId id = -1;

  /// Valid until the next node is added.
  const Node& node() const { return (*graph)[id]; }
  Expr add(Node node) const { return {graph, graph->add(std::move(node))}; }
};

/// A scalar with the element type of `like`.
Expr literal(Expr like, double number);
/// The same for a size, which may be symbolic.
Expr size_value(Expr like, Size size);
Expr constant(Expr beside, Scalar value, Shape shape = {});
/// An elementwise primitive. `cast_to` is for casts.
Expr apply(Op op, std::initializer_list<Expr> operands, DType cast_to = DType::F32);

inline Expr operator+(Expr a, Expr b) { return apply(Op::Add, {a, b}); }
inline Expr operator-(Expr a, Expr b) { return apply(Op::Sub, {a, b}); }
inline Expr operator*(Expr a, Expr b) { return apply(Op::Mul, {a, b}); }
inline Expr operator*(Expr a, double b) { return a * literal(a, b); }
inline Expr operator<(Expr a, Expr b) { return apply(Op::Lt, {a, b}); }
inline Expr operator<(Expr a, double b) { return a < literal(a, b); }
inline Expr operator>(Expr a, double b) { return literal(a, b) < a; }
inline Expr operator<=(Expr a, Expr b) { return apply(Op::Le, {a, b}); }
inline Expr operator&(Expr a, Expr b) { return apply(Op::And, {a, b}); }
inline Expr operator|(Expr a, Expr b) { return apply(Op::Or, {a, b}); }
inline Expr operator~(Expr a) { return apply(Op::Not, {a}); }
inline Expr minimum(Expr a, Expr b) { return apply(Op::Min, {a, b}); }
inline Expr cast(Expr a, DType to) { return a.node().dtype() == to ? a : apply(Op::Cast, {a}, to); }
inline Expr is_zero(Expr a) { return apply(Op::Eq, {a, literal(a, 0)}); }
inline Expr abs(Expr a) { return apply(Op::Abs, {a}); }
inline Expr sqrt(Expr a) { return apply(Op::Sqrt, {a}); }
inline Expr square(Expr a) { return a * a; }
inline Expr select(Expr condition, Expr a, Expr b) { return apply(Op::Select, {condition, a, b}); }
inline Expr select(Expr condition, Expr a, double b) { return select(condition, a, literal(a, b)); }

/// Zero for whole numbers and their 256ths, of which a direct sum is exact, and positive for all other numbers.
Expr fraction(Expr value);

Expr view(Expr source, Shape shape, Strides strides, Layout layout);
/// The same elements in the same row-major order.
Expr reshape(Expr source, const Shape& shape, Layout layout);
/// Repeats dimensions of size 1, and adds outer ones, until it has the shape and layout of `like`.
Expr broadcast(Expr source, const Node& like);

/// A value that goes to memory. One that is made from weights alone is kept for as long as they stay the same.
Expr stored(Expr value);
/// The value where `mask`, broadcast, holds. Its other elements are undefined and are mostly not computed.
Expr masked(Expr value, Expr mask);

/// Aggregates over these dimensions, which are left with size 1.
Node reduction(Aggregate aggregate, Expr value, const std::vector<int>& dims);
inline Expr reduce(Aggregate aggregate, Expr value, const std::vector<int>& dims) {
  return value.add(reduction(aggregate, value, dims));
}
/// Aggregates all elements into a scalar.
Expr reduce_all(Aggregate aggregate, Expr value);

}  // namespace tenun
