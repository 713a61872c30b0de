#pragma once

#include <span>

#include "execute/plan_cache.h"

namespace tenun {

/// Copies a value from the device in row-major order, whatever its layout. A large one is reordered by a kernel.
void download(PlanCache& plans, Memory& memory, const ValueType& type, const Stored& stored, std::span<std::byte> to);

}  // namespace tenun
