#include "frontend/tile/linear.h"

#include <numeric>

#include "platform/error.h"
#include "platform/overflow.h"

namespace tenun::tile {

int64_t add_multiple(int64_t a, int64_t factor, int64_t b) {
  constexpr int64_t kLimit = int64_t{1} << 62;
  int64_t result = 0;
  if (multiply_overflows(factor, b, result) || add_overflows(a, result, result) || result >= kLimit ||
      result <= -kLimit) {
    throw UsageError("the arithmetic on these indices passes 2^62");
  }
  return result;
}

Linear operator+(const Linear& a, const Linear& b) {
  const int64_t divisor = times(a.divisor / common_divisor(a.divisor, b.divisor), b.divisor);
  const auto sum = [&](int64_t x, int64_t y) {
    return add_multiple(times(x, divisor / a.divisor), y, divisor / b.divisor);
  };
  Linear result{{{}, sum(a.numerator.offset, b.numerator.offset)}, divisor};
  for (size_t index = 0; index < a.numerator.coefficients.size(); ++index) {
    result.numerator.coefficients.push_back(sum(a.numerator.coefficients[index], b.numerator.coefficients[index]));
  }
  return result;
}

Linear scaled(Linear a, int64_t factor, int64_t divisor) {
  const int64_t sign = divisor < 0 ? -1 : 1;
  auto& [coefficients, offset] = a.numerator;
  a.divisor = times(a.divisor, times(divisor, sign));
  offset = times(offset, times(factor, sign));
  int64_t common = common_divisor(a.divisor, offset);
  for (Size& coefficient : coefficients) {
    coefficient = times(coefficient, factor * sign);
    common = common_divisor(common, coefficient);
  }
  for (Size& coefficient : coefficients) coefficient /= common;
  offset /= common;
  a.divisor /= common;
  return a;
}

std::pair<int64_t, int64_t> range_of(const Affine& affine, const Shape& extents) {
  std::pair range(affine.offset, affine.offset);
  for (size_t index = 0; index < extents.size(); ++index) {
    Size& end = affine.coefficients[index] < 0 ? range.first : range.second;
    end = add_multiple(end, affine.coefficients[index], extents[index] - 1);
  }
  return range;
}

}  // namespace tenun::tile
