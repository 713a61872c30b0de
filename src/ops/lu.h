#pragma once

#include "ops/matrix_steps.h"

/// The LU factorisation with partial pivoting, of matrices as matrix_steps.h describes them, with at most kMaxLuRows
/// rows.
namespace tenun::ops {

inline constexpr int64_t kMaxLuRows = 1 << 15;

struct Lu {
  Complex factors;  ///< U, and below it L without its diagonal of ones.
  Tensor pivots;    ///< As LAPACK's: an I32 column that says, counting from 1, which row each step exchanged.
  /// The rest is known only of factors that `lu_factor` has made.
  Tensor info = {};          ///< 1 plus the position of the first zero on the diagonal of U, or 0.
  Tensor known_places = {};  ///< As `places` gives them, if they came with the factors.

  /// From factors and pivots that come from elsewhere. Pivots out of range fail when the result is read.
  static Lu from_pivots(const Complex& factors, const Tensor& pivots);

  /// An I32 column that says in which row of the factors each row of the matrix ended.
  Tensor places() const;
  /// The P, L and U with `P L U = a`.
  Complex permutation() const;
  Complex lower() const;
  Complex upper() const;

  /// The x with `a x = b`, and that with `a* x = b`, for a square `a`.
  Complex solve(const Complex& b) const;
  Complex solve_adjoint(const Complex& b) const;

  /// These have the shape [1, 1, batch].
  Complex determinant() const;
  Complex sign_of_determinant() const;
  Tensor log_of_determinant() const;
};

Lu lu_factor(const Complex& a);

}  // namespace tenun::ops
