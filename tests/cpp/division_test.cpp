// How a CPU's schedules divide work among more threads than the machine may have.

#include <gtest/gtest.h>

#include "agreement.h"
#include "device_runner.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/text.h"
#include "schedule/cpu/stream.h"
#include "schedule/schedule.h"

namespace tenun::test {
namespace {

Target cpu_with(int64_t threads) {
  return {.vector_bytes = 64, .vector_registers = 32, .has_fma = true, .threads = threads, .level2_bytes = 1 << 20};
}

std::string linear_layer(int rows, int columns, int depth, DType dtype = DType::F32) {
  return text(R"(
    %x = input {3}[{0},{2}]
    %w = input {3}[{1},{2}]
    %y = contract f32[{0},{1}] %x %w sum over [{2}] (i0,i2) (i1,i2)
    return %y)",
              rows, columns, depth, dtype);
}

/// How many times its even share of the results the busiest thread gets, if tiles were dealt out and all were whole.
double excess_of_layer(int rows, int columns, int64_t threads) {
  const Target target = cpu_with(threads);
  const Nest nest = make_plan(parse_graph(linear_layer(rows, columns, 512)), target, "plan").steps.back().nest;
  const Schedule schedule = candidate_schedules(nest, target).front();
  const int64_t rounds = ceil_div(apply_schedule(nest, schedule, target).tasks, threads);
  const int64_t height = schedule.tile[nest.axes_with(Role::Row)[0]];
  const int64_t width = schedule.tile[nest.axes_with(Role::Column)[0]];
  return static_cast<double>(threads * rounds * height * width) / (rows * columns);
}

TEST(Division, GivesEachThreadAnEvenShareOfAMatmul) {
  EXPECT_LT(excess_of_layer(32, 256, 16), 1.1);
  EXPECT_LT(excess_of_layer(196, 512, 16), 1.1);
  EXPECT_LT(excess_of_layer(196, 256, 12), 1.1);
}

TEST(Division, SpreadsANearlyEmptyLastRound) {
  const auto tasks = [](int64_t points, int64_t work, int64_t threads) {
    return ceil_div(points, cpu::points_a_task(points, work, cpu_with(threads)));
  };
  EXPECT_EQ(tasks(4096, 260, 16), 16);
  // Two threads keep their odd task, little work stays in few tasks, and no thread's share grows.
  EXPECT_EQ(tasks(600, 300, 2), 3);
  EXPECT_EQ(tasks(600, 300, 16), 3);
  EXPECT_EQ(tasks(100, 1'000'000, 16), 100);
}

TEST(Division, CutsRowsInsideAVectorWithoutHarm) {
  for (const char* variant : {"cpu/avx512/dots/cores64", "cpu/avx2/cores64", "cpu/neon/cores64"}) {
    expect_agreement(device(variant), linear_layer(50, 250, 130));
    expect_agreement(device(variant), linear_layer(43, 190, 150, DType::BF16));
    expect_agreement(device(variant), R"(
      %image = input f32[2,37,16]
      %filter = input f32[3,3,16,130]
      %y = contract f32[2,37,130] %image %filter sum over [3,3,16] (i0+i3-1,i1+i4-1,i5) (i3,i4,i5,i2)
      return %y)");
  }
}

}  // namespace
}  // namespace tenun::test
