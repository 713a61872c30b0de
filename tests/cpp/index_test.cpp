#include "graph/index.h"

#include <gtest/gtest.h>

#include "dice.h"

namespace tenun::test {
namespace {

TEST(Index, AReshapeAndItsInverseCancel) {
  const Position position = variables({4, 6, 5});
  const Position between = unflatten(flatten(position, {30, 5, 1}), {8, 15}, {0, 1});
  EXPECT_EQ(unflatten(flatten(between, {15, 1}), {4, 6, 5}, {0, 1, 2}), position);
}

TEST(Index, RandomExpressionsKeepTheirValuesAndRanges) {
  const Shape shape = {5, 7, 12};
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const Sizes point = {dice.between(0, 4), dice.between(0, 6), dice.between(0, 11)};
    Position indices = variables(shape);
    Sizes values = point;
    for (int step = 0; step < 8; ++step) {
      const int64_t a = dice.between(0, std::ssize(values) - 1);
      const int64_t b = dice.between(0, std::ssize(values) - 1);
      const int64_t factor = dice.between(-6, 12);
      const int64_t offset = dice.between(-9, 9);
      const int64_t divisor = dice.between(1, 12);
      indices.push_back((indices[a] * factor + indices[b] + offset) / divisor);
      values.push_back(floor_div(values[a] * factor + values[b] + offset, divisor));
      const auto [least, greatest] = indices.back().range();
      ASSERT_EQ(substitute(indices.back(), {point[0], point[1], point[2]}), Index(values.back())) << seed;
      ASSERT_TRUE(least <= values.back() && values.back() <= greatest) << seed;
    }
  }
}

}  // namespace
}  // namespace tenun::test
