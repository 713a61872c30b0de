#pragma once

#include "frontend/tile/syntax.h"

namespace tenun::tile {

/// The most dimensions of a tensor, and the most indices and the most constraints of a statement.
inline constexpr size_t kMaxDimensions = 32;

/// Throws Mistake for what is wrong whatever the arguments: a name that is unknown or assigned twice, a call with the
/// wrong number of arguments, or an index that is not linear.
void check(const syntax::Function& function);

}  // namespace tenun::tile
