#pragma once

#include "ops/arithmetic.h"

/// Functions of single elements, in the notation of arithmetic.h: operands broadcast and have one type, which is no
/// half type.
namespace tenun::ops {

/// The sum and the product, which for Bool are "or" and "and".
Tensor add(const Tensor& a, const Tensor& b);
Tensor multiply(const Tensor& a, const Tensor& b);

/// The quotient rounded toward zero or downward, and the remainder that goes with each. An integer divisor of zero
/// throws UsageError: at once if it is known, and otherwise when anything computed from the result is read.
Tensor truncated_divide(const Tensor& a, const Tensor& b);
Tensor truncated_remainder(const Tensor& a, const Tensor& b);
Tensor floor_divide(const Tensor& a, const Tensor& b);
Tensor floor_remainder(const Tensor& a, const Tensor& b);

/// `x` to a power that takes only products, a square root or a reciprocal. No value for any other exponent.
Tensor simple_power(const Tensor& x, double exponent);

/// Floor, Ceil, Trunc or Round, which leave integers as they are.
Tensor round_with(Op op, const Tensor& x);
Tensor fraction(const Tensor& x);

/// -1, 0 or 1, and 0 for NaN.
Tensor sign(const Tensor& x);
Tensor sign_bit(const Tensor& x);
Tensor copy_sign(const Tensor& magnitude, const Tensor& sign);

Tensor is_nonzero(const Tensor& x);
Tensor is_equal_to(const Tensor& x, double number);
/// A float `x` with its NaNs and infinities replaced.
Tensor replace_non_finite(const Tensor& x, const Tensor& nan, const Tensor& positive, const Tensor& negative);

/// Max or Min, which gives NaN only if both operands are.
Tensor extreme_ignoring_nan(Op op, const Tensor& a, const Tensor& b);
/// Either bound may be absent. `most` wins where they cross.
Tensor clamp(const Tensor& x, const Tensor& least, const Tensor& most);

/// Exact at the weights 0 and 1.
Tensor lerp(const Tensor& start, const Tensor& end, const Tensor& weight);
/// `x + scale * a * b` and `x + scale * a / b`.
Tensor add_product(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& scale);
Tensor add_quotient(const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& scale);

/// The neighbour of `from` in the direction of `toward`. These two may have a half type.
Tensor next_after(const Tensor& from, const Tensor& toward);
/// `x` as a fraction whose magnitude is from a half up to one, and the I32 power of two that scales it. Zeros,
/// infinities and NaN are their own fraction.
std::pair<Tensor, Tensor> split_exponent(const Tensor& x);

/// `log(exp(a) + exp(b))`
Tensor log_add_exp(const Tensor& a, const Tensor& b);
/// `x * logarithm`, but zero for an `x` of zero unless the logarithm's `argument` is NaN.
Tensor times_logarithm(const Tensor& x, const Tensor& logarithm, const Tensor& argument);

inline Tensor log1p(const Tensor& x) { return prim::unary(Op::Log1p, x); }
Tensor reciprocal(const Tensor& x);
Tensor logarithm(const Tensor& x, double base);
Tensor tan(const Tensor& x);

}  // namespace tenun::ops
