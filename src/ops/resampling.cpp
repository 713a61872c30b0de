#include "ops/resampling.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {
namespace {

/// One entry of the sparse matrix that resizes a dimension.
struct Tap {
  int64_t to;
  int64_t from;
  double weight;
};

constexpr double kLanczosLobes = 3;
/// OpenCV's area filter leaves out an element of which no more than this is covered.
constexpr double kSliver = 1e-3;

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

/// The distance in elements from which on the filter is zero.
double reach_of(const Resampling& resampling) {
  if (resampling.filter == Filter::Area) return (resampling.stretch + 1) / 2;
  if (resampling.filter == Filter::Lanczos) return kLanczosLobes * resampling.stretch;
  return (resampling.filter == Filter::Cubic ? 2 : 1) * resampling.stretch;
}

double filter_at(const Resampling& resampling, double elements) {
  if (resampling.filter == Filter::Area) return std::min(1.0, reach_of(resampling) - elements);
  const double distance = elements / resampling.stretch;
  if (resampling.filter == Filter::Lanczos) return sinc(distance) * sinc(distance / kLanczosLobes);
  if (resampling.filter == Filter::Linear) return std::max(0.0, 1 - distance);
  const double slope = resampling.cubic_slope;
  if (distance < 1) return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  return distance < 2 ? slope * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/// The taps of the new element `to`, with each source once.
void append_taps(const Resampling& resampling, int64_t to, int64_t length, std::vector<Tap>& taps) {
  const double reach = reach_of(resampling);
  const double centre = std::clamp(resampling.coordinates[to], -reach, static_cast<double>(length - 1) + reach);
  const auto inside = [&](int64_t position) { return std::clamp<int64_t>(position, 0, length - 1); };
  if (resampling.filter == Filter::Nearest) return taps.push_back({to, inside(std::llround(std::floor(centre))), 1});
  const size_t first = taps.size();
  double total = 0;
  for (int64_t from = std::llround(std::floor(centre - reach)) + 1; static_cast<double>(from) < centre + reach;
       ++from) {
    if (resampling.excludes_outside && inside(from) != from) continue;
    const double weight = filter_at(resampling, std::abs(static_cast<double>(from) - centre));
    total += weight;
    if (resampling.filter == Filter::Area && weight <= kSliver) continue;
    if (taps.size() == first || taps.back().from != inside(from)) taps.push_back({to, inside(from), 0});
    taps.back().weight += weight;
  }
  for (Tap& tap : std::span(taps).subspan(first)) tap.weight = total == 0 ? 0 : tap.weight / total;
}

std::vector<Tap> taps_of(const Resampling& resampling, int64_t length) {
  const auto is_nan = [](double coordinate) { return std::isnan(coordinate); };
  const bool is_in_range = resampling.stretch >= 1 && resampling.stretch <= INT32_MAX;
  if (!is_in_range || std::ranges::any_of(resampling.coordinates, is_nan)) {
    throw UsageError("resize: a coordinate is NaN, or the filter's stretch {} is out of range", resampling.stretch);
  }
  if (length == 0 && !resampling.coordinates.empty()) throw UsageError("resize: cannot resize an empty dimension");
  std::vector<Tap> taps;
  for (int64_t to = 0; to < std::ssize(resampling.coordinates); ++to) append_taps(resampling, to, length, taps);
  return taps;
}

template <typename T>
Tensor upload(ValueType type, const std::vector<T>& elements) {
  return GraphBuilder::upload(std::move(type), std::as_bytes(std::span(elements)));
}

/// Multiplies dimension `dim` by the matrix, which has `rows` rows. Short rows are filled up with taps that read zero.
Tensor apply(const std::vector<Tap>& taps, int64_t rows, const Tensor& x, int dim, bool is_weighted) {
  std::vector<int64_t> filled(rows);
  int64_t width = 1;
  for (const Tap& tap : taps) width = std::max(width, ++filled[tap.to]);
  std::vector<int64_t> sources(rows * width, -1);
  std::vector<double> weights(sources.size());
  for (const Tap& tap : taps) {
    const int64_t entry = --filled[tap.to] * rows + tap.to;
    sources[entry] = tap.from;
    weights[entry] = tap.weight;
  }
  Tensor terms = take_unchecked(x, dim, upload({DType::I64, {width, rows}}, sources));
  if (is_weighted) {
    Shape shape{width, rows};
    shape.resize(terms.rank() - dim, 1);
    terms = terms * (x.dtype() == DType::F64
                         ? upload({DType::F64, shape}, weights)
                         : upload({DType::F32, shape}, std::vector<float>(weights.begin(), weights.end())));
  }
  return width == 1 ? select(terms, dim, 0) : sum(terms, {dim}, false);
}

}  // namespace

Tensor resample(const Tensor& x, int dim, const Resampling& resampling) {
  dim = normalize_dim("resize", dim, x.rank());
  const bool is_weighted = resampling.filter != Filter::Nearest;
  if (is_weighted) expect_float("resize", "input", x);
  const int64_t rows = std::ssize(resampling.coordinates);
  return apply(taps_of(resampling, x.dim(dim)), rows, is_weighted ? widen(x) : x, dim, is_weighted);
}

Tensor resample_gradient(const Tensor& gradient, int dim, int64_t length, const Resampling& resampling) {
  dim = normalize_dim("resize", dim, gradient.rank());
  expect_float("resize", "gradient", gradient);
  if (gradient.dim(dim) != std::ssize(resampling.coordinates)) {
    throw UsageError("resize: dimension {} of the gradient {} must be {}", dim, gradient,
                     resampling.coordinates.size());
  }
  std::vector<Tap> taps = taps_of(resampling, length);
  for (Tap& tap : taps) std::swap(tap.to, tap.from);
  return apply(taps, length, widen(gradient), dim, resampling.filter != Filter::Nearest);
}

}  // namespace tenun::ops
