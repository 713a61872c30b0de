#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "graph/node.h"

namespace tenun {

/// The least and greatest of these elements, if they are signed integers and there are any.
std::optional<std::pair<int64_t, int64_t>> index_range(const ValueType& type, std::span<const std::byte> elements);

}  // namespace tenun
