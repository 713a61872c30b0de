#pragma once

#include <string>
#include <vector>

#include "emit/c_source.h"
#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

/// The parts of IEEE 754 that Vulkan honours only on request, each with the widths of float to request it for.
struct FloatControls {
  std::vector<int> special_values;  ///< NaN, infinity and signed zero.
  std::vector<int> subnormals;
  std::vector<int> nearest_rounding;
  GlslQuirks quirks = {};
};

/// The module for Vulkan 1.2 that `glsl_source` describes. Its entry point is `main`; `name` is for dumps.
std::string emit_spirv(const kernel::Kernel& kernel, const std::string& name, const Target& target,
                       const FloatControls& controls);

/// Changes whenever the same kernel could become another module.
std::string spirv_fingerprint(const FloatControls& controls);

}  // namespace tenun
