#pragma once

#include <optional>

#include "kernel/target.h"
#include "schedule/nest/nest.h"

namespace tenun::gpu {

/// How a task's threads share a block of a matmul. All sizes are powers of two.
struct Tiling {
  int64_t height = 1;
  int64_t width = 1;
  int64_t depth = 1;
  /// Of the sums of one owner, which is a thread, or a subgroup with its matrix units.
  int64_t own_height = 1;
  int64_t own_width = 1;
  int64_t team = 1;             ///< The threads of an owner.
  MatmulInstruction unit = {};  ///< If that is a subgroup.

  bool uses_fragments() const { return team > 1; }
  int64_t threads() const { return height / own_height * (width / own_width) * team; }
};

/// The matrix unit that takes this matmul's factors, if there is one.
std::optional<MatmulInstruction> matrix_unit_for(const Nest& nest, const Reduction& matmul, const Target& target);
/// Whether a unit multiplies F32 in full, as Apple's does. It then uses the threads' own multipliers, and saves only
/// registers and loads.
bool is_plain_f32(const MatmulInstruction& unit);

/// The type in which shared memory holds a factor: its own for a matrix unit, and otherwise that of the sums.
DType shared_type(const Nest& nest, const Reduction& matmul, size_t factor, const Tiling& tiling);

/// The elements that follow each line of a block in shared memory, to spread the lines over its banks.
int64_t line_padding(int64_t element_bytes);

/// The most shared memory that one block of a factor takes, with `side` rows or columns.
int64_t block_bytes(const Tiling& tiling, int64_t side, DType dtype);
/// The shared memory through which the sums leave the matrix units.
int64_t passage_bytes(const Tiling& tiling);

/// Whether the sums, and the parts of both factors that are on their way to shared memory, fit a thread's registers.
bool fits_registers(const Tiling& tiling, DType dtype, const Target& target);

}  // namespace tenun::gpu
