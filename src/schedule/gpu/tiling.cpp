#include "schedule/gpu/tiling.h"

#include <algorithm>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/reduction.h"

namespace tenun::gpu {

std::optional<MatmulInstruction> matrix_unit_for(const Nest& nest, const Reduction& matmul, const Target& target) {
  if (matmul.factors.size() != 2) return std::nullopt;
  const std::optional<MatmulInstruction> unit = target.matmul_instruction(
      nest.terms[matmul.factors[0]].dtype, nest.terms[matmul.factors[1]].dtype, accumulator_type(nest, matmul));
  return unit == kTf32Mma && !matmul.allows_tf32 ? std::nullopt : unit;
}

bool is_plain_f32(const MatmulInstruction& unit) { return unit.left == DType::F32 && unit != kTf32Mma; }

DType shared_type(const Nest& nest, const Reduction& matmul, size_t factor, const Tiling& tiling) {
  return tiling.uses_fragments() ? nest.terms[matmul.factors[factor]].dtype : accumulator_type(nest, matmul);
}

int64_t line_padding(int64_t element_bytes) { return 16 / element_bytes; }

int64_t block_bytes(const Tiling& tiling, int64_t side, DType dtype) {
  const int64_t element = size_of(tiling.uses_fragments() ? tiling.unit.left : dtype);
  const int64_t lines = tiling.uses_fragments() ? std::max(side, tiling.depth) : tiling.depth;
  return round_up((side * tiling.depth + lines * line_padding(element)) * element, 32);
}

int64_t passage_bytes(const Tiling& tiling) {
  const int64_t owners = tiling.threads() / tiling.team;
  return tiling.uses_fragments() ? owners * tiling.unit.m * tiling.unit.n * size_of(tiling.unit.accumulator) : 0;
}

bool fits_registers(const Tiling& tiling, DType dtype, const Target& target) {
  const CostModel::Gpu room = CostModel(target).gpu;
  const int64_t bytes = std::max<int64_t>(size_of(dtype), 4);
  return tiling.own_height * tiling.own_width * bytes <= room.sum_bytes * tiling.team &&
         std::max(tiling.height, tiling.width) * tiling.depth * bytes <= room.fetched_bytes * tiling.threads();
}

}  // namespace tenun::gpu
