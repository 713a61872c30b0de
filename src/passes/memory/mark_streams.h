#pragma once

#include "passes/plan.h"

namespace tenun {

/// Marks the arrays that a CPU should read past its caches. A language model reads all its weights once for each token,
/// and they would push out everything else, the interpreter's own data included, without ever being found there again.
/// Needs: a plan whose steps have their arguments.
/// Guarantees: only `Array::is_streamed` changes.
void mark_streams(Plan& plan, const Target& target);

}  // namespace tenun
