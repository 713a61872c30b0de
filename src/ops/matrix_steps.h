#pragma once

#include <functional>
#include <vector>

#include "ops/complex.h"

/// What factorisations and solvers share. Their operands are real or complex matrices of F32 or F64 in the shape [rows,
/// columns, batch], so that each vector works on as many matrices as it has lanes. An algorithm is a loop with a trip
/// for each column, so its time to compile does not grow with the size. A trip hands out the rows or columns that it
/// finishes, and then updates whole matrices, whatever that leaves in their finished parts.
namespace tenun::ops {

/// For matrices with their batch anywhere. `times` multiplies those in the last two dimensions.
Complex reshaped(const Complex& z, const Shape& shape);
Complex permuted(const Complex& z, const std::vector<int>& order);
Complex times(const Complex& a, const Complex& b);

/// The I32 positions along the rows and the columns, as they broadcast to `a`.
Tensor row_numbers(const Complex& a);
Tensor column_numbers(const Complex& a);

/// The row, or the column, whose number is an I32 scalar. It stays as a dimension of size 1.
Complex row_at(const Complex& a, const Tensor& number);
Complex column_at(const Complex& a, const Tensor& number);
/// The main diagonal, as a column.
Complex diagonal_of(const Complex& a);

Complex transposed(const Complex& a);
Complex adjoint(const Complex& a);
/// The first rows and columns.
Complex corner(const Complex& a, Size rows, Size columns);
/// With zeros below, or above, the diagonal.
Complex upper_part(const Complex& a);
Complex lower_part(const Complex& a);
/// Identity matrices with the type and the batch of `like`.
Complex identity_like(const Complex& like, Size rows, Size columns);

/// For each matrix, 1 plus the first row at which a column of Bools is true, or 0. It is LAPACK's `info`.
Tensor first_failure(const Tensor& fails);

struct MatrixValues {
  std::vector<Complex> states;     ///< Each keeps its type and shape from step to step, and stays real or complex.
  std::vector<Complex> rows = {};  ///< A step gives one row of each of these matrices.
};

using MatrixStep = std::function<MatrixValues(const std::vector<Complex>& states, const Tensor& number)>;

/// Applies `step` to the states for each number below `count`.
MatrixValues for_each_step(Size count, bool reverse, const std::vector<Complex>& initial, const MatrixStep& step);

}  // namespace tenun::ops
