#include "schedule/gpu/tiling.h"

#include <algorithm>

namespace tenun::gpu {
namespace {

constexpr int64_t kMaxSumBytes = 256;
constexpr int64_t kMaxFetchedBytes = 64;

}  // namespace

bool is_padded_with_zeros(const Nest& nest, const Term& term) {
  if (term.kind != Term::Kind::Compute || term.op != Op::Select) return false;
  const Term& otherwise = nest.terms[term.operands[2]];
  return otherwise.kind == Term::Kind::Constant && otherwise.bits == 0;
}

std::optional<DType> half_type_of(const Nest& nest, TermId factor) {
  const Term& term = nest.terms[factor];
  if (is_padded_with_zeros(nest, term)) return half_type_of(nest, term.operands[1]);
  if (term.kind != Term::Kind::Compute || term.op != Op::Cast || term.dtype != DType::F32) return std::nullopt;
  const DType source = nest.terms[term.operands[0]].dtype;
  return is_half(source) ? std::optional(source) : std::nullopt;
}

int64_t team_for(const Nest& nest, const Reduction& matmul, const Target& target) {
  if (matmul.factors.size() != 2) return 1;
  const std::optional<DType> half = half_type_of(nest, matmul.factors[0]);
  const bool taken = half && half == half_type_of(nest, matmul.factors[1]) && target.has_tiles(*half);
  return taken ? target.subgroup_threads : 1;
}

int64_t line_padding(int64_t element_bytes) { return 16 / element_bytes; }

int64_t block_bytes(const Tiling& tiling, int64_t side, DType dtype) {
  const int64_t element = tiling.uses_tiles() ? 2 : size_of(dtype);
  const int64_t lines = tiling.uses_tiles() ? std::max(side, tiling.depth) : tiling.depth;
  return round_up((side * tiling.depth + lines * line_padding(element)) * element, 32);
}

int64_t passage_bytes(const Tiling& tiling) {
  const int64_t owners = tiling.threads() / tiling.team;
  return tiling.uses_tiles() ? owners * kernel::kTileSide * kernel::kTileSide * size_of(DType::F32) : 0;
}

bool fits_registers(const Tiling& tiling, DType dtype) {
  const int64_t bytes = std::max<int64_t>(size_of(dtype), 4);
  return tiling.own_height * tiling.own_width * bytes <= kMaxSumBytes * tiling.team &&
         std::max(tiling.height, tiling.width) * tiling.depth * bytes <= kMaxFetchedBytes * tiling.threads();
}

}  // namespace tenun::gpu
