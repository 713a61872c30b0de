#include "passes/graph/winograd/tables.h"

#include <array>
#include <cmath>

namespace tenun::f43 {
namespace {

/// The last point is infinity. These keep the error low, and the tables for data exact in binary.
constexpr std::array<double, kPoints - 1> kFinitePoints = {0, 0.625, -0.625, 1.5, -1.5};

}  // namespace

/// The coefficients of the product of `x - a` over the finite points but this one.
double data_entry(int point, int power) {
  std::array<double, kPoints> polynomial = {1};
  for (int other = 0; other < kPoints - 1; ++other) {
    if (other == point) continue;
    for (int degree = kPoints - 1; degree >= 0; --degree) {
      polynomial[degree] = (degree > 0 ? polynomial[degree - 1] : 0) - kFinitePoints[other] * polynomial[degree];
    }
  }
  return polynomial[power];
}

double result_entry(int point, int place) {
  if (point == kPoints - 1) return place == kTile - 1 ? 1 : 0;
  return std::pow(kFinitePoints[point], place);
}

double filter_entry(int point, int tap) {
  if (point == kPoints - 1) return tap == kTaps - 1 ? 1 : 0;
  double entry = std::pow(kFinitePoints[point], tap);
  for (int other = 0; other < kPoints - 1; ++other)
    entry /= other == point ? 1 : kFinitePoints[point] - kFinitePoints[other];
  return entry;
}

}  // namespace tenun::f43
