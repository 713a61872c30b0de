#include "backend/kernel/compile_watch.h"

#include <gtest/gtest.h>

#include <vector>

namespace tenun::test {
namespace {

using std::chrono::milliseconds;

/// Which of twenty stretches of compiling are told.
std::vector<int> told(milliseconds stretch, milliseconds pause) {
  CompileWatch watch;
  std::vector<int> numbers;
  for (int number = 0; number < 20; ++number) {
    const CompileWatch::Time start = CompileWatch::Time() + number * (stretch + pause);
    if (watch.add(start, start + stretch)) numbers.push_back(number);
  }
  return numbers;
}

TEST(CompileWatch, TellsOnceAndOnlyOfALongWait) {
  EXPECT_EQ(told(milliseconds(1000), milliseconds(10)), std::vector{3});
  EXPECT_EQ(told(milliseconds(9000), milliseconds(5000)), std::vector{0});
  EXPECT_TRUE(told(milliseconds(1000), milliseconds(2000)).empty());
  EXPECT_TRUE(told(milliseconds(100), milliseconds(10)).empty());
}

}  // namespace
}  // namespace tenun::test
