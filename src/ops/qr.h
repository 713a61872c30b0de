#pragma once

#include "ops/matrix_steps.h"

/// The QR factorisation by Householder's reflections, of matrices as matrix_steps.h describes them.
namespace tenun::ops {

/// As LAPACK stores it. Q is the product of the reflections `1 - scale v v*`.
struct Qr {
  Complex factors;  ///< R, and below it each v without its leading 1.
  Complex scales;   ///< A column.

  /// `Q c`, or `Q* c`.
  Complex multiply(const Complex& c, bool by_adjoint) const;
  /// The first columns of Q.
  Complex columns_of_q(Size count) const;
};

Qr qr_factor(const Complex& a);

}  // namespace tenun::ops
