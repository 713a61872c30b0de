#include "schedule/gpu/fetch.h"

#include <algorithm>
#include <numeric>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/accesses.h"

namespace tenun::gpu {
namespace {

/// How the vectors of a block are read.
struct Reading {
  bool along_depth;
  int lanes;
  bool gathers;
};

Reading choose_reading(const Nest& nest, TermId factor, int side, int64_t width, int depth, int64_t block_depth,
                       int64_t most_lanes) {
  constexpr int kNeighbours = 16;
  constexpr int64_t kNearStride = 4;
  const bool along_depth =
      vector_cost(nest, {factor}, depth, kNeighbours) < vector_cost(nest, {factor}, side, kNeighbours);
  const auto most = static_cast<int>(std::min(most_lanes, along_depth ? block_depth : width));
  const int lanes = aligned_lanes(nest, {factor}, along_depth ? depth : side, most);
  if (lanes > 1) return {along_depth, lanes, false};
  // Neighbouring windows are not aligned, but still share most of their arithmetic, and one store.
  for (const auto& [axis, length] : {std::pair(side, width), {depth, block_depth}}) {
    const auto is_near = [&](const Term* load) {
      return !load->index.divides(axis) && std::abs(load->index.coefficient(axis)) <= kNearStride;
    };
    const auto windows = std::gcd<int64_t, int64_t>(nest.axes[axis].extent, std::min(most_lanes, length));
    if (windows > 1 && std::ranges::all_of(loads_of(nest, {factor}), is_near))
      return {axis == depth, static_cast<int>(windows), true};
  }
  return {along_depth, 1, true};
}

/// To load and store one vector.
int64_t vector_instructions(const Nest& nest, const Fetch& fetch, bool is_ragged, const CostModel::Gpu& costs) {
  const int64_t pieces = fetch.gathers ? fetch.lanes : 1;
  int64_t count = (fetch.transposes() ? fetch.lanes : 1) * costs.shared_access;
  if (is_ragged && !fetch.has_masked_load) count += fetch.lanes;
  for (const TermId id : nest.needed_by({fetch.term})) {
    const Term& term = nest.terms[id];
    count += term.bounds.empty() ? 0 : (std::ssize(term.bounds) + pieces - 1) * costs.bounds_check;
    if (term.kind == Term::Kind::Compute) count += int64_t{fetch.lanes} * info(term.op).cost;
    if (term.kind == Term::Kind::Load)
      count += costs.load * pieces + (term.bounds.empty() ? 0 : costs.mask * (pieces + fetch.lanes));
  }
  return count;
}

}  // namespace

Fetch::Fetch(const Nest& nest, const Reduction& matmul, size_t factor, int side_axis, int64_t width,
             const FlatAxes& reduced, const Tiling& tiling, const Target& target)
    : term(matmul.factors[factor]), dtype(shared_type(nest, matmul, factor, tiling)) {
  const int64_t most_lanes = tiling.uses_fragments() ? target.vector_bytes / size_of(dtype) : target.lanes(dtype);
  const Reading reading = choose_reading(nest, term, side_axis, width, reduced.axes.back(), tiling.depth, most_lanes);
  along_depth = reading.along_depth;
  depth_inner = along_depth && tiling.uses_fragments();
  lanes = reading.lanes;
  gathers = reading.gathers;
  lines = along_depth ? width : tiling.depth;
  line_vectors = (along_depth ? tiling.depth : width) / lanes;

  const int axis = along_depth ? reduced.axes.back() : side_axis;
  const Term& source = nest.terms[term];
  const bool is_load = source.kind == Term::Kind::Load && source.index.depends_on(axis);
  is_async = is_load && (!gathers || lanes == 1) && source.dtype == dtype && !transposes() &&
             target.copies_async(dtype, lanes);
  has_masked_load = is_async || (is_load && !source.bounds.empty());

  // Unless a block stays within the innermost reduced axis, each thread must divide to find its reduced points. It then
  // takes as few of them as leaves its loads coalesced.
  const CostModel::Gpu costs = CostModel(target).gpu;
  const int64_t threads = tiling.threads();
  const bool divides = reduced.axes.size() > 1 && reduced.extents.back() % tiling.depth != 0;
  threads_per_line = std::min(line_vectors, threads);
  if (divides && !along_depth)
    threads_per_line =
        std::min(threads_per_line, std::max(threads / lines, ceil_div(4 * costs.coalesced_elements, lanes)));

  const int64_t own_points =
      along_depth ? line_vectors / threads_per_line : ceil_div(lines * threads_per_line, threads);
  const bool is_ragged = reduced.points % tiling.depth != 0;
  instructions = ceil_div(lines * line_vectors, threads) * vector_instructions(nest, *this, is_ragged, costs) +
                 (divides ? own_points * std::ssize(reduced.axes) * costs.digit : 0);
}

}  // namespace tenun::gpu
