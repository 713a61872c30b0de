#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// Adds what `tenun.onnx` is written over.
void bind_onnx(nanobind::module_& core);

}  // namespace tenun
