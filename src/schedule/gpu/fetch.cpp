#include "schedule/gpu/fetch.h"

#include <algorithm>

#include "schedule/nest/accesses.h"

namespace tenun::gpu {
namespace {

bool lies_along_depth(const Nest& nest, TermId factor, int side, int depth) {
  constexpr int kNeighbours = 16;
  return vector_cost(nest, {factor}, depth, kNeighbours) < vector_cost(nest, {factor}, side, kNeighbours);
}

}  // namespace

Fetch::Fetch(const Nest& nest, const Reduction& matmul, size_t factor, int side_axis, int depth_axis, int64_t width,
             const Tiling& tiling, const Target& target)
    : term(matmul.factors[factor]),
      dtype(shared_type(nest, matmul, factor, tiling)),
      along_depth(lies_along_depth(nest, term, side_axis, depth_axis)),
      depth_inner(along_depth && tiling.uses_fragments()) {
  const int axis = along_depth ? depth_axis : side_axis;
  const int64_t most = tiling.uses_fragments() ? target.vector_bytes / size_of(dtype) : target.lanes(dtype);
  lanes = aligned_lanes(nest, {term}, axis, static_cast<int>(std::min(most, along_depth ? tiling.depth : width)));
  const Term& source = nest.terms[term];
  const bool is_copy = source.kind == Term::Kind::Load && source.dtype == dtype && source.index.depends_on(axis);
  is_async = is_copy && !transposes() && target.copies_async(dtype, lanes);
}

}  // namespace tenun::gpu
