#include "graph/sorting.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/evaluate.h"

namespace tenun {
namespace {

bool is_less(Scalar a, Scalar b) {
  if (!is_float(a.dtype)) return evaluate(Op::Lt, DType::Bool, std::array{a, b}).bits != 0;
  const double x = a.to_double();
  const double y = b.to_double();
  return std::isnan(y) ? !std::isnan(x) : x < y;
}

}  // namespace

std::vector<int64_t> sorted_positions(std::span<const Scalar> row, bool descending, int64_t first, int64_t count) {
  std::vector<int64_t> positions(row.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(
      positions, [&](int64_t a, int64_t b) { return descending ? is_less(row[b], row[a]) : is_less(row[a], row[b]); });
  const auto begin = positions.begin() + std::clamp<int64_t>(first, 0, std::ssize(row) - count);
  return {begin, begin + count};
}

}  // namespace tenun
