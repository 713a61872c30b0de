#pragma once

#include <cstdint>
#include <string>

#include "graph/dtype.h"

namespace tenun {

/// A device's abilities, which passes, schedules and emitters consult in place of its name.
struct Target {
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  bool has_fma = false;
  bool has_pair_dot = false;  ///< Whether one instruction multiplies two pairs of bfloat16s in each lane.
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
  /// Whether matrix units multiply tiles of each half type. They need subgroups.
  bool has_f16_tiles = false;
  bool has_bf16_tiles = false;

  bool has_f64 = true;
  bool has_64_bit_integers = true;
  bool has_narrow_types = true;  ///< Those of 8 and 16 bits, which includes a Bool in memory.

  int64_t max_iterations = INT64_MAX;  ///< Of all the loops that one thread runs in one launch.
  int64_t max_arguments = INT64_MAX;   ///< Of one kernel.
  int64_t max_buffer_bytes = INT64_MAX;

  bool is_gpu() const { return group_threads > 1; }
  bool has_tiles(DType dtype) const {
    return (dtype == DType::F16 && has_f16_tiles) || (dtype == DType::BF16 && has_bf16_tiles);
  }
  /// About the multiply-adds that take as long as one more launch.
  int64_t launch_fmas() const { return is_gpu() ? 200 * threads : 0; }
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

/// Equal text means an equal target.
std::string to_text(const Target& target);

}  // namespace tenun
