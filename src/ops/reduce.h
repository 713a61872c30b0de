#pragma once

#include <exception>
#include <vector>

#include "record/tensor.h"

namespace tenun::ops {

/// Aggregates over exactly the dimensions `dims`, in the type of `x`, which is no half type. With `keep`, they stay
/// in the result with size 1.
Tensor reduce(Aggregate aggregate, const Tensor& x, const std::vector<int>& dims, bool keep);

inline Tensor sum(const Tensor& x, const std::vector<int>& dims, bool keep) {
  return reduce(Aggregate::Sum, x, dims, keep);
}

/// How many of the Bools `flags` are true, as I64.
Tensor count_true(const Tensor& flags, const std::vector<int>& dims, bool keep);

/// The exclusive or of the integers `x` over `dims`, as `reduce` takes them.
Tensor reduce_xor(Tensor x, const std::vector<int>& dims, bool keep);

/// The same value as `subject`. Unless every element of `holds` is true, reading anything computed from it throws
/// `failure`.
Tensor require_all(const Tensor& subject, const Tensor& holds, std::exception_ptr failure);

}  // namespace tenun::ops
