// How a CPU keeps buffers and weights.

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

#include "device/buffer_pool.h"
#include "dice.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

constexpr Target kCpu = {.vector_bytes = 32, .threads = 2, .level2_bytes = 1 << 20};

TEST(BufferPool, AGrowingValueSeldomGetsNewMemory) {
  int made = 0;
  const auto make = [&](size_t bytes) {
    ++made;
    return std::make_unique<Buffer>(bytes);
  };
  BufferPool pool(make, {.capacity = size_t{1} << 34, .largest = size_t{1} << 34});
  std::deque<std::shared_ptr<Buffer>> held = {pool.take(100'000)};
  EXPECT_EQ(held[0]->capacity(), 100'000);
  for (size_t bytes = 101'000; bytes < 1'600'000; bytes += 1000) {
    held.push_back(pool.take(bytes));
    held.pop_front();
    ASSERT_EQ(held[0]->bytes(), bytes);
    ASSERT_GE(held[0]->capacity(), bytes);
    ASSERT_LE(held[0]->capacity(), 2 * bytes);
  }
  EXPECT_LE(made, 16);
}

TEST(BufferPool, ALoopWithChangingSizesStopsAllocating) {
  int made = 0;
  const auto make = [&](size_t bytes) {
    ++made;
    return std::make_unique<Buffer>(bytes);
  };
  BufferPool pool(make, {.capacity = size_t{1} << 32, .largest = size_t{1} << 32});
  Dice dice(1);
  for (int step = 0; step < 1000; ++step) {
    if (step == 500) made = 0;
    const auto tokens = static_cast<size_t>(dice.between(8, 512));
    const std::array held = {pool.take(8 * tokens), pool.take(3072 * tokens), pool.take(48 * tokens * tokens)};
  }
  EXPECT_LE(made, 2);
}

Plan layer(int rows, int columns) {
  const std::string source = text(R"(
    %x = input f32[{0},1024]
    %w = input f32[{1},1024]
    %y = contract f32[{0},{1}] %x %w sum over [1024] (i0,i2) (i1,i2)
    return %y)",
                                  rows, columns);
  return make_plan(parse_graph(source), kCpu, "");
}

TEST(Weights, ThatNoCacheHoldsAreNotCopiedForOneRow) {
  const auto packs = [](const Plan& plan) { return plan.is_preparing(plan.steps[0]); };
  EXPECT_TRUE(packs(layer(1, 1024)));
  EXPECT_FALSE(packs(layer(1, 50'000)));
}

TEST(Updates, FromTheirOwnBaseDoNotCopyIt) {
  const auto points_of_steps = [](int offset) {
    const std::string source = text(R"(
      %x = input f32[100,50] slot 0 donated
      %row = view f32[50] %x strides [1] offset {}
      %part = neg f32[50] %row
      %y = update f32[100,50] %x %part strides [1] offset 0
      return %y)",
                                    offset);
    std::vector<int64_t> points;
    for (const Plan::Step& step : make_plan(parse_graph(source), kCpu, "").steps)
      points.push_back(step.nest.points(row_major(step.nest.rank())));
    return points;
  };
  EXPECT_EQ(points_of_steps(4900), (std::vector<int64_t>{50, 50}));
  EXPECT_EQ(points_of_steps(0), std::vector<int64_t>{50});
}

}  // namespace
}  // namespace tenun::test
