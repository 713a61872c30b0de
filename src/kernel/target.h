#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/dtype.h"

namespace tenun {

/// An instruction that adds the product of an m by k and a k by n matrix to m by n sums. A CPU's dot product has one
/// row, and takes vectors. A GPU's matrix unit takes fragments, which a subgroup holds.
struct MatmulInstruction {
  DType left = DType::F32;
  DType right = DType::F32;
  DType accumulator = DType::F32;
  int m = 1;
  int n = 1;
  int k = 1;

  bool operator==(const MatmulInstruction&) const = default;
};

/// Two pairs of bfloat16s in each lane.
constexpr MatmulInstruction bfloat16_dot(int lanes) { return {DType::BF16, DType::BF16, DType::F32, 1, lanes, 2}; }
/// Squares of a half type, as NVIDIA's matrix units take them.
constexpr MatmulInstruction half_mma(DType half) { return {half, half, DType::F32, 16, 16, 16}; }
/// A matrix unit rounds factors of F32 to TF32, so it is only for the contractions that allow that.
inline constexpr MatmulInstruction kTf32Mma = {DType::F32, DType::F32, DType::F32, 16, 16, 8};
/// Those of Intel's matrix units, with a column for each thread of a subgroup.
constexpr MatmulInstruction half_dpas(DType half, int threads) { return {half, half, DType::F32, 8, threads, 16}; }

/// "bf16*bf16+f32 1x16x2"
std::string to_text(const MatmulInstruction& instruction);

/// A device's abilities, which passes, schedules and emitters consult in place of its name.
struct Target {
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  bool has_fma = false;
  bool converts_f16 = false;  ///< Whether instructions convert F16 to F32 and back, subnormal numbers included.
  int64_t threads = 1;        ///< That run at once, on all cores or compute units together.
  int64_t level2_bytes = int64_t{512} << 10;
  /// About the float32 multiply-adds that take as long as moving one float to or from memory.
  int64_t element_fmas = 20;

  /// The most threads that can share a task. Above 1, the target is a GPU: it gets the GPU schedules, and every
  /// argument but a parameter begins at a multiple of `vector_bytes`.
  int64_t group_threads = 1;
  int64_t shared_bytes = 0;
  /// Above 1, a task's threads form subgroups of exactly this many in a row, which can Exchange values.
  int64_t subgroup_threads = 1;
  bool has_async_copies = false;  ///< To shared memory, past the registers.

  /// Those that beat a multiply-add of widened operands, the best first.
  std::vector<MatmulInstruction> matmul_instructions = {};

  bool has_f64 = true;
  bool has_64_bit_integers = true;
  bool has_narrow_types = true;  ///< Those of 8 and 16 bits, which includes a Bool in memory.

  int64_t max_iterations = INT64_MAX;  ///< Of all the loops that one thread runs in one launch.
  int64_t max_arguments = INT64_MAX;   ///< Of one kernel.
  int64_t max_buffer_bytes = INT64_MAX;

  bool is_gpu() const { return group_threads > 1; }
  /// The best one for these types. A GPU's need subgroups, and a CPU's sums must fill a vector.
  std::optional<MatmulInstruction> matmul_instruction(DType left, DType right, DType accumulator) const;
  /// Whether one asynchronous copy can move so many elements.
  bool copies_async(DType dtype, int lanes) const {
    const int64_t bytes = lanes * size_of(dtype);
    return has_async_copies && dtype != DType::Bool && (bytes == 4 || bytes == 8 || bytes == 16);
  }
  /// Whether arrays of this type can be read and written.
  bool holds(DType dtype) const {
    if (size_of(dtype) < 4) return has_narrow_types;
    return size_of(dtype) == 4 || (dtype == DType::F64 ? has_f64 : has_64_bit_integers);
  }
  /// Types narrower than 32 bits get no more lanes, since they are mostly widened.
  int lanes(DType dtype) const { return static_cast<int>(vector_bytes / (size_of(dtype) == 8 ? 8 : 4)); }
};

/// Target::element_fmas of a consumer's GPU, for drivers that do not tell.
inline constexpr int64_t kUsualGpuElementFmas = 100;

/// Target::vector_registers of a GPU with this PCI vendor number. A thread of Intel's has 128 words at the most, and
/// half as many at full speed.
constexpr int64_t gpu_vector_registers(uint32_t vendor) { return vendor == 0x8086 ? 16 : 32; }

/// Equal text means an equal target.
std::string to_text(const Target& target);

}  // namespace tenun
