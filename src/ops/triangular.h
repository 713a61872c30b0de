#pragma once

#include "ops/matrix_steps.h"

/// Triangular systems and Cholesky's factorisation, of matrices as matrix_steps.h describes them.
namespace tenun::ops {

/// The part of a square matrix that is read.
struct Triangle {
  bool is_upper = false;
  bool has_unit_diagonal = false;

  Triangle transposed() const { return {!is_upper, has_unit_diagonal}; }
};

/// The x with `a x = b`. Both have one batch, and are both real or both complex.
Complex solve_triangular(const Complex& a, Triangle triangle, const Complex& b);

struct Cholesky {
  Complex lower;
  Tensor info;  ///< The order of the first leading minor that is not positive definite, or 0.
};

/// The L with `L L* = a`. Only the lower triangle of `a` is read.
Cholesky cholesky(const Complex& a);
/// The x with `L L* x = b`.
Complex solve_cholesky(const Complex& lower, const Complex& b);

}  // namespace tenun::ops
