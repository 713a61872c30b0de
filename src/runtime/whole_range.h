#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "graph/node.h"

namespace tenun {

/// The least and greatest of these elements, if they are signed integers, or are whole float32s that fit an I32 and
/// could be a filter of images, or fill one.
std::optional<std::pair<int64_t, int64_t>> whole_range(const ValueType& type, std::span<const std::byte> elements);

}  // namespace tenun
