#include "passes/graph/winograd/repeats.h"

#include <gtest/gtest.h>

#include "device_runner.h"

namespace tenun::test {
namespace {

/// How many of the fingerprints (0, 0), (1, 0), ... are found repeated, where they start again after each period.
int64_t count_repeated(int64_t positions, int64_t period) {
  Graph graph;
  const Expr numbers{&graph, graph.add({Op::Iota, {DType::I32, {positions}}, {}, {}, {0}})};
  const Expr turns = apply(Op::Div, {numbers, literal(numbers, static_cast<double>(period))});
  const Expr first = cast(numbers - turns * static_cast<double>(period), DType::F32);
  const Expr repeated = f43::is_repeated(first, first * 0);
  graph.outputs = {reduce_all(Aggregate::Sum, cast(repeated, DType::I64)).id};
  return run_once(device("cpu"), graph, {})[0][0].to_integer();
}

TEST(Repeats, AreAllFoundAndHardlyAnyOthers) {
  EXPECT_LE(count_repeated(100'000, 100'000), 10);
  EXPECT_GE(count_repeated(100'000, 99'000), 2000);
  EXPECT_LE(count_repeated(100'000, 99'000), 2010);
  EXPECT_EQ(count_repeated(100'000, 50'000), 100'000);
}

TEST(Repeats, AreFoundHoweverManyShareASlot) {
  for (const int64_t positions : {2, 3, 257, 258, 65'537, (1 << 24) - 1, (1 << 24) + 1})
    EXPECT_EQ(count_repeated(positions, 1), positions);
}

}  // namespace
}  // namespace tenun::test
