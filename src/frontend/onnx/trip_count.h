#pragma once

#include "frontend/onnx/call.h"

namespace tenun::onnx {

/// After how many turns the body of a `Loop` makes its condition false, if that follows from a counter that rises by
/// one towards a bound. Exporters write a `for` loop as such a `while` loop. `carried` is what the first turn is given,
/// from the condition on, which must be true. A count of kMaxElements stands for any that is as large.
std::optional<Size> trip_count(const ModelGraph& body, const Scope& scope, const Values& carried);

}  // namespace tenun::onnx
