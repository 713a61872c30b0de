#pragma once

#include <string_view>
#include <vector>

#include "record/tensor.h"

namespace tenun::ops {

/// NumPy's einsum, for operands of one type. They are contracted in pairs, from the left. Half types give F32.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace tenun::ops
