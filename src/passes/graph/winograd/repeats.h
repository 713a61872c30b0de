#pragma once

#include "passes/graph/expression.h"

namespace tenun::f43 {

/// True at every position whose two float32 fingerprints both occur at another position too, and at about one in
/// 10,000 of the rest. Time and memory grow as the number of positions.
Expr is_repeated(Expr first, Expr second);

}  // namespace tenun::f43
