#pragma once

#include "frontend/onnx/model.h"

namespace tenun::onnx {

/// Finds each node's operator or function, and puts the nodes of each graph in order. The model must not be changed
/// afterwards.
///
/// Throws Refusal, which names all the operators, attributes and types that are not supported. Failing that, it throws
/// UsageError for a name that is undefined or defined twice, a cycle, or calls that nest or multiply past the limits.
void link(Model& model);

}  // namespace tenun::onnx
