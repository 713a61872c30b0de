#pragma once

#include <cstdint>
#include <string>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

// Both take a kernel for a GPU without subgroups, and run the task `first_task` + the number of the work-group in x.

/// OpenCL C 1.2. For each argument, the function `name` takes a buffer and the low and the high `uint` of a byte offset
/// into it; last come the low and the high `uint` of `first_task`. Without 64-bit integers, high words are ignored.
std::string opencl_source(const kernel::Kernel& kernel, const std::string& name, const Target& target);

/// A compute shader's push constants.
struct ShaderConstants {
  uint64_t table = 0;  ///< The device address of the arguments' device addresses.
  uint64_t first_task = 0;
  uint64_t zero = 0;
};

/// GLSL 4.6 for Vulkan. With 32-bit indices, no argument may be longer than `kMostShaderBytes`. With
/// `hides_constants`, the driver cannot know any float before the shader runs.
std::string glsl_source(const kernel::Kernel& kernel, const Target& target, bool hides_constants);
inline constexpr int64_t kMostShaderBytes = int64_t{1} << 32;

/// Changes whenever the same kernel could become other source code.
std::string c_source_fingerprint();

}  // namespace tenun
