#include "ops/triangular.h"

#include "ops/routines.h"

namespace tenun::ops {

// Each step finishes one row of x, and takes its share out of the other rows of b.
Complex solve_triangular(const Complex& a, Triangle triangle, const Complex& b) {
  if (RoutineCall::takes({a, b})) {
    const int64_t stage =
        (triangle.is_upper ? routine::kBackward : 0) | (triangle.has_unit_diagonal ? routine::kUnitDiagonal : 0);
    return RoutineCall(Composite::Function::Solve, {a, b}, {stage}).matrices();
  }
  const auto substitute = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex column = column_at(a, number);
    const Complex row = row_at(states[0], number);
    const Complex finished = triangle.has_unit_diagonal ? row : row / row_at(column, number);
    return MatrixValues{{states[0] - column * finished}, {finished}};
  };
  return for_each_step(a.dim(0), triangle.is_upper, {b}, substitute).rows[0];
}

// Each step scales one column, and takes its outer product with itself out of the matrix.
Cholesky cholesky(const Complex& a) {
  if (RoutineCall::takes({a})) {
    const RoutineCall call(Composite::Function::Cholesky, {a});
    return {call.matrices(), call.info()};
  }
  const Tensor row = row_numbers(a);
  const auto eliminate = [&](const std::vector<Complex>& states, const Tensor& number) {
    const Complex line = column_at(states[0], number);
    const Complex root{sqrt(row_at({line.real}, number).real)};
    const Complex scaled =
        where(equal(row, number), root, where(row > number, line / root, Complex{constant(a.real, 0)}));
    return MatrixValues{{states[0] - scaled * adjoint(scaled)}, {transposed(scaled)}};
  };
  const Complex lower = transposed(for_each_step(a.dim(0), false, {a}, eliminate).rows[0]);
  const Tensor roots = diagonal_of(lower).real;
  return {lower, first_failure(~(roots > constant(roots, 0)))};
}

Complex solve_cholesky(const Complex& lower, const Complex& b) {
  if (RoutineCall::takes({lower, b}))
    return RoutineCall(Composite::Function::Solve, {lower, b}, {0, routine::kOfAdjoint | routine::kBackward})
        .matrices();
  return solve_triangular(adjoint(lower), {.is_upper = true}, solve_triangular(lower, {}, b));
}

}  // namespace tenun::ops
