#pragma once

#include "ops/primitives.h"

/// The notation in which formulas are written. Operands broadcast, but have one type, and that is no half type: a
/// formula widens its arguments first and rounds its result once. A `double` operand is a constant of the plan, so it
/// is for a formula's own numbers; a number from the user goes through `parameter`.
namespace tenun::ops {

using prim::cast;

/// `x` in the type in which arithmetic on it is done.
inline Tensor widen(const Tensor& x) { return cast(x, arithmetic_type(x.dtype())); }

/// Scalars with the element type of `like`.
inline Tensor constant(const Tensor& like, double x) { return prim::constant(Scalar::from_double(like.dtype(), x)); }
inline Tensor parameter(const Tensor& like, double x) { return prim::parameter(Scalar::from_double(like.dtype(), x)); }

/// The same for a size, which in a trace may be symbolic.
Tensor size_constant(const Tensor& like, Size size);
/// An I64 scalar.
Tensor size_parameter(Size size);
inline Tensor zeros(DType dtype, Shape shape) { return prim::constant({dtype, 0}, std::move(shape)); }

/// Each element's position along `dim`.
Tensor positions(DType dtype, const Shape& shape, int dim);

Tensor binary(Op op, const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

inline Tensor operator-(const Tensor& x) { return prim::unary(Op::Neg, x); }
inline Tensor operator~(const Tensor& x) { return prim::unary(Op::Not, x); }
inline Tensor abs(const Tensor& x) { return prim::unary(Op::Abs, x); }
inline Tensor sqrt(const Tensor& x) { return prim::unary(Op::Sqrt, x); }
inline Tensor exp(const Tensor& x) { return prim::unary(Op::Exp, x); }
inline Tensor log(const Tensor& x) { return prim::unary(Op::Log, x); }
inline Tensor tanh(const Tensor& x) { return prim::unary(Op::Tanh, x); }

inline Tensor operator+(const Tensor& a, const Tensor& b) { return binary(Op::Add, a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return binary(Op::Sub, a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return binary(Op::Mul, a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return binary(Op::Div, a, b); }
inline Tensor operator&(const Tensor& a, const Tensor& b) { return binary(Op::And, a, b); }
inline Tensor operator|(const Tensor& a, const Tensor& b) { return binary(Op::Or, a, b); }
inline Tensor operator<(const Tensor& a, const Tensor& b) { return binary(Op::Lt, a, b); }
inline Tensor operator<=(const Tensor& a, const Tensor& b) { return binary(Op::Le, a, b); }
inline Tensor operator>(const Tensor& a, const Tensor& b) { return b < a; }
inline Tensor operator>=(const Tensor& a, const Tensor& b) { return b <= a; }
inline Tensor equal(const Tensor& a, const Tensor& b) { return binary(Op::Eq, a, b); }
inline Tensor unequal(const Tensor& a, const Tensor& b) { return binary(Op::Ne, a, b); }
inline Tensor maximum(const Tensor& a, const Tensor& b) { return binary(Op::Max, a, b); }
inline Tensor minimum(const Tensor& a, const Tensor& b) { return binary(Op::Min, a, b); }

inline Tensor operator+(const Tensor& a, double b) { return a + constant(a, b); }
inline Tensor operator-(const Tensor& a, double b) { return a - constant(a, b); }
inline Tensor operator-(double a, const Tensor& b) { return constant(b, a) - b; }
inline Tensor operator*(const Tensor& a, double b) { return a * constant(a, b); }
inline Tensor operator/(const Tensor& a, double b) { return a / constant(a, b); }
inline Tensor operator/(double a, const Tensor& b) { return constant(b, a) / b; }

inline Tensor is_nan(const Tensor& x) { return unequal(x, x); }
inline Tensor sigmoid(const Tensor& x) { return 1.0 / (exp(-x) + 1.0); }

}  // namespace tenun::ops
