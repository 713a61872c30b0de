#pragma once

#include "frontend/tile/tape.h"
#include "ops/arithmetic.h"

/// The notation of ops/arithmetic.h over values, and so with gradients.
namespace tenun::tile {

Value cast(const Value& x, DType dtype);
inline Value widen(const Value& x) { return cast(x, arithmetic_type(x.dtype())); }
inline Value constant(const Value& like, double x) { return {ops::constant(like.tensor, x)}; }

Value reshape(const Value& x, Shape shape);
Value expand(const Value& x, const Shape& shape);
/// Sums over the dimensions along which `shape` broadcasts to that of `x`.
Value sum_to(const Value& x, const Shape& shape);
/// Aggregates in the same way.
Tensor reduce_to(Aggregate aggregate, const Tensor& x, const Shape& shape);

/// The rows of `table` at `rows`, and `count` rows of zeros with `values` added to those.
Value take(const Value& table, const Tensor& rows);
Value put(const Value& values, const Tensor& rows, int64_t count);

Value where(const Tensor& condition, const Value& a, const Value& b);
/// `x` where `condition` holds, and otherwise zero.
inline Value only_where(const Tensor& condition, const Value& x) { return where(condition, x, constant(x, 0)); }

Value operator-(const Value& x);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);

inline Value operator+(const Value& a, double b) { return a + constant(a, b); }
inline Value operator-(const Value& a, double b) { return a - constant(a, b); }
inline Value operator-(double a, const Value& b) { return constant(b, a) - b; }
inline Value operator*(const Value& a, double b) { return a * constant(a, b); }

}  // namespace tenun::tile
