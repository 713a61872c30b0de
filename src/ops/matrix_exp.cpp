// Scaling and squaring. Taylor's polynomial of the halved matrix is evaluated as one in its fourth power, whose
// coefficients are cubics, as Paterson and Stockmeyer do.

#include "ops/matrix_exp.h"

#include <array>
#include <cmath>

#include "ops/creation.h"
#include "ops/matrix_steps.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"

namespace tenun::ops {
namespace {

Complex taylor_polynomial(const Complex& a) {
  const Complex square = times(a, a);
  const std::array powers = {Complex{eye(a.dtype(), a.dim(-1), a.dim(-1))}, a, square, times(square, a)};
  const auto cubic_from = [&](int degree) {
    Complex total{constant(a.real, 0)};
    for (int power = 4; power-- > 0;)
      total = total + powers[power] * Complex{constant(a.real, 1 / std::tgamma(degree + power + 1))};
    return total;
  };
  const Complex fourth = times(square, square);
  const int last = a.dtype() == DType::F64 ? 16 : 8;
  Complex total = cubic_from(last);
  for (int degree = last - 4; degree >= 0; degree -= 4) total = times(total, fourth) + cubic_from(degree);
  return total;
}

}  // namespace

Tensor halvings_for_exp(const Complex& a) {
  const int rank = a.real.rank();
  const Tensor norm = reduce(Aggregate::Max, sum(abs(a), {rank - 2}, true), {rank - 1}, true);
  return maximum(round_with(Op::Ceil, logarithm(norm, 2)), constant(norm, 0));
}

Complex matrix_exp(const Complex& a, const Tensor& halvings, int most_halvings) {
  const Tensor scale = binary(Op::Pow, constant(halvings, 0.5), halvings);
  Complex result = taylor_polynomial(a * Complex{scale});
  for (int done = 0; done < most_halvings; ++done)
    result = where(halvings > constant(halvings, done), times(result, result), result);
  return result;
}

}  // namespace tenun::ops
