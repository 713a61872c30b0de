#pragma once

#include "record/tensor.h"

namespace tenun::ops {

/// The gradient for operand number `operand`, of shape `shape`, of a contraction that sums, given the `gradient` of its
/// result and its `other` operand if it has two.
///
/// It is one contraction, unless the operand is read with a stride. Then each phase of the stride gets a contraction
/// over only the taps that reach it, so nothing is multiplied by inserted zeros.
///
/// No index may occur in two dimensions of the operand, and each dimension is read either whole, by one index, or at
/// `stride * i + dilation * tap + offset`. Here `i` is an index of the result, `tap` is a reduced index that may be
/// missing, and both factors are positive. Throws UsageError for any other map.
Tensor contraction_gradient(const Contraction& contraction, int operand, const Shape& shape, const Tensor& gradient,
                            const Tensor& other = {});

}  // namespace tenun::ops
