// Each step reflects one column onto its diagonal element, and applies that reflection to the columns to its right. The
// signs are LAPACK's: the diagonal comes out real, and opposite to what it was, so that nothing cancels.

#include "ops/qr.h"

#include <algorithm>

#include "ops/loop.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/routines.h"
#include "ops/triangular.h"
#include "ops/trigonometry.h"

namespace tenun::ops {
namespace {

Complex number_like(const Complex& z, double x) { return {constant(z.real, x)}; }

/// The length of a column, scaled so that its square stays in range.
Tensor length_of(const Complex& column) {
  const Tensor largest = reduce(Aggregate::Max, abs(column), {0}, true);
  const Tensor unit = where(is_nonzero(largest), largest, constant(largest, 1));
  return sqrt(sum(squared_magnitude(column / Complex{unit}), {0}, true)) * unit;
}

/// Applies the reflection whose v has the elements of `column` below the row `number`.
Complex reflected(const Complex& c, const Complex& column, const Complex& scale, const Tensor& number) {
  const Tensor row = row_numbers(c);
  const Complex v = where(row > number, column, number_like(c, 1));
  const Complex terms = where(row >= number, conjugate(v) * c, number_like(c, 0));
  const Complex shares = scale * each_part(terms, [](const Tensor& part) { return sum(part, {0}, true); });
  return where((row >= number) & is_nonzero(scale), c - v * shares, c);
}

/// The adjoint of matrices in the last two dimensions.
Complex flipped(const Complex& a) {
  return each_part(conjugate(a), [](const Tensor& part) { return transpose(part, -1, -2); });
}

/// The product of a panel's reflections is `1 - V T V*`, where T solves `(1 + S U) T = S`, with the scales on the
/// diagonal of S and the part of `V* V` above its diagonal in U. So Q is applied by matmuls, a panel at a time.
Complex multiply_by_panels(const Qr& qr, const Complex& c, bool by_adjoint) {
  const Size rows = qr.factors.dim(0);
  const Size batch = qr.factors.dim(2);
  // Solving for T takes the cube of the width, and no matmul, so only long reflections repay a wide panel.
  const int64_t widest = std::clamp<int64_t>(rows.estimate() / 8, 16, 64);
  const Size panels = ceil_div(qr.scales.dim(0), widest);
  const Size width = ceil_div(qr.scales.dim(0), panels);
  // From [length, reflections, batch] to [panels, batch, length, width].
  const auto in_panels = [&](const Complex& z) {
    const auto pad = [&](const Tensor& part) {
      return prim::pad(part, {z.dim(0), panels * width, batch}, Sizes(3), {part.dtype(), 0});
    };
    return permuted(reshaped(each_part(z, pad), {z.dim(0), panels, width, batch}), {1, 3, 0, 2});
  };
  const auto batch_last = [&](const Complex& z) {
    return permuted(reshaped(z, {panels * batch, z.dim(2), width}), {1, 2, 0});
  };
  const Complex stored = corner(qr.factors, rows, qr.scales.dim(0));
  const Tensor is_used = (row_numbers(stored) > column_numbers(stored)) & is_nonzero(transposed(qr.scales));
  const Complex v = in_panels(where(is_used, stored, identity_like(stored, rows, stored.dim(1))));
  const Complex scales = transposed(batch_last(in_panels(transposed(qr.scales))));
  const Complex solution =
      solve_triangular(scales * batch_last(times(flipped(v), v)), {.is_upper = true, .has_unit_diagonal = true},
                       scales * identity_like(scales, width, width));
  const Complex t = reshaped(permuted(solution, {2, 0, 1}), {panels, batch, width, width});

  const auto reflect = [](const std::vector<Tensor>& states, const std::vector<Tensor>& slices) {
    const Complex before = unstack_parts(states[0]);
    const Complex shares = times(unstack_parts(slices[1]), before);
    return LoopValues{{stack_parts(before - times(unstack_parts(slices[0]), shares))}, {}};
  };
  const auto sequence = [](const Complex& z) { return transpose(stack_parts(z), 0, 1); };
  const Tensor first = stack_parts(permuted(v.imaginary ? with_imaginary(c) : c, {2, 0, 1}));
  const Complex weighted = times(by_adjoint ? flipped(t) : t, flipped(v));
  const LoopValues last = loop(panels, {first}, {sequence(v), sequence(weighted)}, !by_adjoint, reflect);
  return permuted(unstack_parts(last.carried[0]), {1, 2, 0});
}

}  // namespace

Complex Qr::multiply(const Complex& c, bool by_adjoint) const {
  constexpr int64_t kMaxUnblockedRows = 16;
  if (scales.dim(0) == 0 || c.real.elements() == 0) return c;
  if (const RoutineCall::Arguments given{factors, c, scales}; RoutineCall::takes(given))
    return RoutineCall(Composite::Function::Reflect, given, {by_adjoint ? routine::kByAdjoint : routine::kByQ})
        .matrices();
  if (factors.dim(0).estimate() > kMaxUnblockedRows) return multiply_by_panels(*this, c, by_adjoint);
  const auto reflect = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex scale = row_at(scales, number);
    return MatrixValues{
        {reflected(states[0], column_at(factors, number), by_adjoint ? conjugate(scale) : scale, number)}};
  };
  return for_each_step(scales.dim(0), !by_adjoint, {c}, reflect).states[0];
}

Complex Qr::columns_of_q(Size count) const {
  const Complex identity = identity_like(factors, factors.dim(0), count);
  if (const RoutineCall::Arguments given{factors, identity, scales}; RoutineCall::takes(given))
    return RoutineCall(Composite::Function::Reflect, given, {routine::kIdentityByQ}).matrices();
  return multiply(identity, false);
}

Qr qr_factor(const Complex& a) {
  if (RoutineCall::takes({a})) {
    const RoutineCall call(Composite::Function::Qr, {a});
    return {call.matrices(), call.scales()};
  }
  const Tensor row = row_numbers(a);
  const Tensor column = column_numbers(a);
  const auto eliminate = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex& rest = states[0];
    const Complex line = column_at(rest, number);
    const Complex head = row_at(line, number);
    const Tensor tail_length = length_of(where(row > number, line, number_like(a, 0)));
    const Complex diagonal{-copy_sign(hypot(abs(head), tail_length), head.real)};
    const Tensor is_done = is_equal_to(tail_length, 0) & equal(head, Complex{head.real});
    const Complex scale = where(is_done, number_like(a, 0), (diagonal - head) / diagonal);
    const Complex stored =
        where(is_done | (row < number), line, where(row > number, line / (head - diagonal), diagonal));
    const Complex right = reflected(rest, stored, conjugate(scale), number);
    return MatrixValues{{where(column > number, right, where(equal(column, number), stored, rest))}, {scale}};
  };
  const auto [last, rows] = for_each_step(std::min(a.dim(0), a.dim(1)), false, {a}, eliminate);
  return {last[0], rows[0]};
}

}  // namespace tenun::ops
