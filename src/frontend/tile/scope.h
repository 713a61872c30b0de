#pragma once

#include "frontend/tile/operand.h"
#include "frontend/tile/syntax.h"

namespace tenun::tile {

/// Binds the dimensions of a function that has been checked to the arguments' sizes, and records its statements.
/// Throws Mistake where they do not fit.
std::vector<Value> record(const syntax::Function& function, std::span<const Operand> arguments);

}  // namespace tenun::tile
