// Gaussian elimination, in which no row moves until the end. Each row only keeps the place that LAPACK's exchanges
// would have given it, which also breaks ties between pivots as LAPACK does. A step is then one pass over the matrix,
// in place.

#include "ops/lu.h"

#include <algorithm>

#include "ops/complex_functions.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/routines.h"
#include "ops/triangular.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

using enum routine::Stage;

constexpr Triangle kLower{.has_unit_diagonal = true};
constexpr Triangle kUpper{.is_upper = true};

/// For each matrix, the rows that an I32 column names.
Complex rows_of(const Complex& a, const Tensor& numbers) {
  const Tensor indices = expand(numbers, {numbers.dim(0), a.dim(1), a.dim(2)});
  return each_part(a, [&](const Tensor& part) { return prim::gather(part, indices, 0); });
}

Tensor unmoved_places(const Complex& a) { return expand(row_numbers(a), {a.dim(0), 1, a.dim(2)}); }

Tensor exchanged(const Tensor& places, const Tensor& first, const Tensor& second) {
  return where(equal(places, first), second, where(equal(places, second), first, places));
}

/// Moves each row of `a` to its place.
Complex moved(const Complex& a, const Tensor& places) {
  const Tensor rows = unmoved_places(a);
  return rows_of(a, prim::scatter(rows, places, rows, 0, Aggregate::Assign));
}

struct Pivot {
  Tensor row;
  Tensor place;
};

/// Among the rows from the place `number` on, the first with the largest element in `column`, or with a NaN.
Pivot choose_pivot(const Complex& column, const Tensor& places, const Tensor& number) {
  const Tensor size = column.imaginary ? abs(column.real) + abs(column.imaginary) : abs(column.real);
  const Tensor merit = where(places >= number, size, constant(size, -1));
  const Tensor wins = equal(merit, reduce(Aggregate::Max, merit, {0}, true)) | is_nan(merit);
  const Tensor both = places * kMaxLuRows + row_numbers(column);
  const Tensor first =
      reduce(Aggregate::Min, where(wins, both, prim::constant(Scalar::highest(DType::I32))), {0}, true);
  return {first & constant(first, kMaxLuRows - 1), first / kMaxLuRows};
}

/// The diagonal of U, negated where its step exchanged two rows.
Complex signed_diagonal(const Lu& lu) {
  const Complex diagonal = diagonal_of(lu.factors);
  return where(equal(lu.pivots, row_numbers(diagonal) + 1), diagonal, -diagonal);
}

}  // namespace

Lu lu_factor(const Complex& a) {
  if (RoutineCall::takes({a})) {
    const RoutineCall call(Composite::Function::Lu, {a});
    return {call.matrices(), call.pivots(), call.info()};
  }
  if (a.dim(0) > kMaxLuRows) throw UsageError("lu: {} has more than {} rows", a.real, kMaxLuRows);
  const Complex zero{constant(a.real, 0)};
  const auto eliminate = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex line = column_at(states[0], number);
    const Pivot pivot = choose_pivot(line, states[1].real, number);
    const Tensor places = exchanged(states[1].real, number, pivot.place);
    const Complex row = rows_of(states[0], pivot.row);
    const Complex divisor = rows_of(line, pivot.row);
    const Complex multipliers = where(places > number, where(is_nonzero(divisor), line / divisor, line), zero);
    return MatrixValues{{states[0] - multipliers * row, {places}}, {row, transposed(multipliers), {pivot.place + 1}}};
  };
  const auto [last, rows] = for_each_step(std::min(a.dim(0), a.dim(1)), false, {a, {unmoved_places(a)}}, eliminate);
  const Tensor& places = last[1].real;
  const auto padded = [&](const Tensor& part) { return prim::pad(part, a.shape(), Sizes(3), {a.dtype(), 0}); };
  const Complex lower = each_part(moved(transposed(rows[1]), places), padded);
  const Complex factors = where(row_numbers(a) > column_numbers(a), lower, each_part(rows[0], padded));
  return {factors, rows[2].real, first_failure(~is_nonzero(diagonal_of(factors))), places};
}

Lu Lu::from_pivots(const Complex& factors, const Tensor& pivots) {
  const Tensor is_valid = (pivots > constant(pivots, 0)) & (pivots <= size_constant(pivots, factors.dim(0)));
  const UsageError failure("this value comes from LU factors whose pivots are not from 1 to the number of rows");
  return {factors, require_all(pivots, is_valid, std::make_exception_ptr(failure))};
}

Tensor Lu::places() const {
  if (known_places) return known_places;
  const Tensor rows = unmoved_places(factors);
  if (const RoutineCall::Arguments given{.sides = {cast(rows, DType::F32)}, .vector = {pivots}};
      RoutineCall::takes(given))
    return cast(RoutineCall(Composite::Function::Solve, given, {kExchanges | kBackward}).matrices().real, DType::I32);
  const auto exchange = [&](const std::vector<Complex>& states, const Tensor& number) {
    return MatrixValues{{{exchanged(states[0].real, number, row_at({pivots}, number).real - 1)}}};
  };
  return for_each_step(pivots.dim(0), false, {{rows}}, exchange).states[0].real;
}

Complex Lu::permutation() const {
  const Complex ones{cast(equal(places(), transpose(row_numbers(factors), 0, 1)), factors.dtype())};
  return factors.imaginary ? with_imaginary(ones) : ones;
}

Complex Lu::lower() const {
  const Complex part = corner(factors, factors.dim(0), std::min(factors.dim(0), factors.dim(1)));
  return where(row_numbers(part) > column_numbers(part), part, identity_like(part, part.dim(0), part.dim(1)));
}

Complex Lu::upper() const {
  return upper_part(corner(factors, std::min(factors.dim(0), factors.dim(1)), factors.dim(1)));
}

Complex Lu::solve(const Complex& b) const {
  if (const RoutineCall::Arguments given{factors, b, {pivots}}; RoutineCall::takes(given))
    return RoutineCall(Composite::Function::Solve, given, {kExchanges, kUnitDiagonal, kBackward}).matrices();
  return solve_triangular(factors, kUpper, solve_triangular(factors, kLower, moved(b, places())));
}

Complex Lu::solve_adjoint(const Complex& b) const {
  if (const RoutineCall::Arguments given{factors, b, {pivots}}; RoutineCall::takes(given)) {
    constexpr int64_t kAdjointOfL = kOfAdjoint | kBackward | kUnitDiagonal;
    return RoutineCall(Composite::Function::Solve, given, {kOfAdjoint, kAdjointOfL, kExchanges | kBackward}).matrices();
  }
  const Complex flipped = adjoint(factors);
  const Complex partial = solve_triangular(flipped, kUpper.transposed(), b);
  return rows_of(solve_triangular(flipped, kLower.transposed(), partial), places());
}

Complex Lu::determinant() const { return product(signed_diagonal(*this), 0); }

Complex Lu::sign_of_determinant() const {
  const Complex diagonal = signed_diagonal(*this);
  return product(diagonal.imaginary ? sign(diagonal) : Complex{sign(diagonal.real)}, 0);
}

Tensor Lu::log_of_determinant() const { return sum(log(abs(diagonal_of(factors))), {0}, true); }

}  // namespace tenun::ops
