#include "graph/small_vector.h"

#include <gmock/gmock.h>

#include <vector>

#include "dice.h"

namespace tenun::test {
namespace {

void change(auto& list, Dice dice) {
  const int64_t place = dice.between(0, std::ssize(list));
  const int64_t count = dice.between(0, 6);
  const auto other = list;
  switch (dice.between(0, 7)) {
    case 0: list.push_back(count); break;
    case 1: list.resize(count, place); break;
    case 2: list.insert(list.begin() + place, count, 9); break;
    case 3: list.insert(list.begin() + place, other.begin(), other.begin() + place); break;
    case 4: list.erase(list.begin() + place / 2, list.begin() + place); break;
    case 5: list.assign(other.begin() + place, other.end()); break;
    case 6: list = {count, place}; break;
    default: erase_if(list, [](int64_t each) { return each % 2 == 0; });
  }
}

TEST(SmallVector, BehavesAsAVectorOnBothSidesOfItsRoom) {
  SmallVector<int64_t, 4> small;
  std::vector<int64_t> plain;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    const SmallVector<int64_t, 4> small_before = small;
    const std::vector<int64_t> plain_before = plain;
    change(small, Dice(seed));
    change(plain, Dice(seed));
    SmallVector<int64_t, 4> moved = std::move(small);
    small = std::move(moved);
    ASSERT_THAT(small, testing::ElementsAreArray(plain)) << seed;
    ASSERT_EQ(small == small_before, plain == plain_before);
    ASSERT_EQ(small < small_before, plain < plain_before);
  }
  EXPECT_THROW(small.at(small.size()), std::out_of_range);
}

}  // namespace
}  // namespace tenun::test
