#pragma once

#include <optional>
#include <string_view>

#include "runtime/tensor.h"

/// Operations that read or write at positions given by integer tensors. Each checks its indices with `check_indices`.
namespace tenun::ops {

/// `indices`, of which each must be at least `least` and below `limit`, or equal `ignored`. Throws IndexError in the
/// name of the operator `name` if the indices are known not to be. If they are not known yet, reading anything computed
/// from the result throws it.
Tensor check_indices(std::string_view name, const Tensor& indices, int64_t least, int64_t limit,
                     std::optional<int64_t> ignored = std::nullopt);

}  // namespace tenun::ops
