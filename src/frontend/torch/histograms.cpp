// Histograms over given or evenly spaced edges, along one axis or several.

#include <ATen/ops/_histogramdd_bin_edges.h>
#include <ATen/ops/empty.h>

#include "frontend/torch/call.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/statistics.h"

namespace tenun::bridge {
namespace {

using Edges = std::vector<Tensor>;

/// The first argument as [count, axes].
Tensor points_of(const Call& call, bool has_axes) {
  const Tensor x = call.value(0);
  if (!is_float(x.dtype()) || is_half(x.dtype())) throw Unsupported();
  if (!has_axes) return ops::reshape(x, {x.elements(), 1});
  if (x.rank() < 2 || x.dim(-1) == 0) throw Unsupported();
  return ops::reshape(x, {x.elements() / x.dim(-1), x.dim(-1)});
}

/// The edges for the range that is the third argument. Without one, the extremes of the points are read back. Rounding
/// decides the bin of a point on an edge, so PyTorch spaces the edges.
Edges even_edges(const Call& call, const Tensor& points, at::IntArrayRef bins) {
  const auto range = call[2].toOptional<std::vector<double>>();
  at::Tensor extremes = at::empty({0, points.dim(1)}, call.tensor(0).options().device(at::kCPU));
  if (!range && points.dim(0) > 0) {
    const auto extreme = [&](Aggregate aggregate) { return ops::reduce(aggregate, points, {0}, true); };
    extremes = download(wrap(ops::concatenate({extreme(Aggregate::Min), extreme(Aggregate::Max)}, 0)));
  }
  std::optional<at::ArrayRef<double>> ends;
  if (range) ends = *range;
  Edges edges;
  for (const at::Tensor& along : at::_histogramdd_bin_edges(extremes, bins, ends)) edges.push_back(upload(along));
  return edges;
}

/// The last two arguments are the weights and whether the density is wanted.
void give_histogram(Call& call, const Tensor& points, const Edges& edges, bool has_axes) {
  const auto is_valid = [&](const Tensor& along) {
    return along.dtype() == points.dtype() && along.rank() == 1 && along.dim(0) > 1;
  };
  if (std::ssize(edges) != points.dim(1) || !std::ranges::all_of(edges, is_valid)) throw Unsupported();
  const Tensor weights = call.value(call.size() - 2);
  Shape shape = call.value(0).shape();
  if (has_axes) shape.pop_back();
  if (weights && (weights.dtype() != points.dtype() || weights.shape() != shape)) throw Unsupported();
  const Tensor totals = ops::grid_histogram(points, edges, weights ? ops::flatten(weights) : Tensor());
  call.give(call.flag(call.size() - 1) ? ops::histogram_density(totals, edges) : totals);
}

void histogram(Call& call) {
  const Tensor points = points_of(call, false);
  const Edges edges = call[1].isTensor() ? Edges{call.value(1)} : even_edges(call, points, call.integer(1));
  give_histogram(call, points, edges, false);
  call.give(edges[0]);
}

void histogram_over_axes(Call& call) {
  const Tensor points = points_of(call, true);
  const Edges edges = call[1].isTensorList() ? call.values(1) : even_edges(call, points, call[1].toIntVector());
  give_histogram(call, points, edges, true);
}

void bin_edges(Call& call) {
  c10::List<at::Tensor> edges;
  for (const Tensor& along : even_edges(call, points_of(call, true), call[1].toIntVector()))
    edges.push_back(wrap(along));
  call.give_ready(edges);
}

const Operators kOperators = {
    {"histogram.bins_tensor histogram.bin_ct", histogram},
    {"_histogramdd_from_bin_cts _histogramdd_from_bin_tensors", histogram_over_axes},
    {"_histogramdd_bin_edges", bin_edges},
};

}  // namespace
}  // namespace tenun::bridge
