#pragma once

#include <cstdint>
#include <string>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

// All take a kernel for a GPU, and run the task `first_task` + the number of the work-group in x.

/// OpenCL C 1.2, with Intel's extensions for subgroups and matrix units. For each argument, the function `name` takes a
/// buffer and the low and the high `uint` of a byte offset into it; last come the low and the high `uint` of
/// `first_task`. Without 64-bit integers, high words are ignored.
std::string opencl_source(const kernel::Kernel& kernel, const std::string& name, const Target& target);

/// A compute shader's push constants.
struct ShaderConstants {
  uint64_t table = 0;  ///< The device address of the arguments' device addresses.
  uint64_t first_task = 0;
  uint64_t zero = 0;
};

/// Ways around drivers that break IEEE 754, whatever was requested of them.
struct GlslQuirks {
  /// Keeps every float unknown until the shader runs. Mesa's software driver takes x * 0 for 0, and x + 0 for x.
  bool hides_constants = false;
  /// Leaves out `precise`, of which MoltenVK makes calls of unoptimised functions. Metal's safe mode fuses operations
  /// only within a statement, and each has its own.
  bool omits_precise = false;
};

/// GLSL 4.6 for Vulkan. With 32-bit indices, no argument may be longer than `kMaxShaderBytes`.
std::string glsl_source(const kernel::Kernel& kernel, const Target& target, GlslQuirks quirks);
inline constexpr int64_t kMaxShaderBytes = int64_t{1} << 32;

/// Metal Shading Language 2.3, or 3.1 for matrices of BF16, to be compiled without fast math. The function `name` takes
/// each argument in the buffer slot of its number, and in the next slot `first_task`, as 64 bits.
std::string metal_source(const kernel::Kernel& kernel, const std::string& name, const Target& target);

/// A SIMD-group's product of matrices. It rounds no factor, not even one of F32.
constexpr MatmulInstruction simdgroup_mma(DType factor) { return {factor, factor, DType::F32, 8, 8, 8}; }

/// Whether the kernel's pipeline must have full subgroups of the target's size.
bool uses_subgroups(const kernel::Kernel& kernel);

/// Changes whenever the same kernel could become other source code.
std::string c_source_fingerprint();

}  // namespace tenun
