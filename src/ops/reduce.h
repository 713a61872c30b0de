#pragma once

#include <vector>

#include "runtime/tensor.h"

namespace tenun::ops {

/// Aggregates over exactly the dimensions `dims`, in the type of `x`, which is no half type. With `keep`, they stay
/// in the result with size 1.
Tensor reduce(Aggregate aggregate, const Tensor& x, const std::vector<int>& dims, bool keep);

inline Tensor sum(const Tensor& x, const std::vector<int>& dims, bool keep) {
  return reduce(Aggregate::Sum, x, dims, keep);
}

}  // namespace tenun::ops
