#pragma once

#include "ops/complex.h"

/// The exponential of real or complex matrices of F32 or F64, in the last two dimensions.
namespace tenun::ops {

/// For each matrix, as [..., 1, 1]: how often it has to be halved to have a norm of at most 1. Not finite if it is not.
Tensor halvings_for_exp(const Complex& a);
/// `most_halvings` is the greatest of those.
Complex matrix_exp(const Complex& a, const Tensor& halvings, int most_halvings);

}  // namespace tenun::ops
