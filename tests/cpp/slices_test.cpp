// Steps that a CPU runs slice by slice. Random graphs reach these too, on the variants with a tiny cache.

#include <gtest/gtest.h>

#include <set>

#include "agreement.h"
#include "device_runner.h"
#include "graph/parse.h"
#include "passes/memory/slice_steps.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

constexpr Target kSmallCache = {.vector_bytes = 32, .threads = 1, .level2_bytes = 1024};

struct Plans {
  Plan whole;
  Plan sliced;
};

/// Also checks the results of the sliced plan.
Plans plans_of(const std::string& source) {
  expect_agreement(device("cpu/avx2/small-cache"), source);
  Plans plans{make_plan(parse_graph(source), kSmallCache, ""), {}};
  slice_steps(plans.sliced = plans.whole, kSmallCache);
  return plans;
}

std::string two_products(int rows) {
  return text(R"(
    %x = input f32[{0},8]
    %a = input f32[8,32]
    %b = input f32[32,8]
    %wide = contract f32[{0},32] %x %a sum over [8] (i0,i2) (i2,i1)
    %y = contract f32[{0},8] %wide %b sum over [32] (i0,i2) (i2,i1)
    return %y)",
              rows);
}

TEST(Slices, ShrinkWhatOnlyTheyUse) {
  for (const int rows : {960, 971}) {
    const auto [whole, sliced] = plans_of(two_products(rows));
    EXPECT_GT(sliced.steps.size(), whole.steps.size());
    EXPECT_LT(4 * sliced.arena_bytes.at(0), whole.arena_bytes.at(0));
  }
}

TEST(Slices, ShareTheirKernelsButAtPaddedEnds) {
  const auto [whole, sliced] = plans_of(R"(
    %x = input f32[96,40]
    %near = contract f32[96,40] %x max over [3] (i0+i2-1,i1)
    %y = contract f32[96] %near sum over [40] (i0,i1)
    return %y %near)");
  std::set<std::string> nests;
  for (const Plan::Step& step : sliced.steps) nests.insert(to_text(step.nest));
  EXPECT_GT(sliced.steps.size(), 8);
  EXPECT_EQ(nests.size(), 4);
}

TEST(Slices, CutAnInnerDimension) {
  const auto [whole, sliced] = plans_of(R"(
    %x = input f32[3,64,40]
    %pairs = contract f32[3,64,39] %x max over [2] (i0,i1,i2+i3)
    %y = contract f32[64] %pairs max over [3,39] (i1,i0,i2)
    return %y)");
  EXPECT_LT(4 * sliced.arena_bytes.at(0), whole.arena_bytes.at(0));
}

TEST(Slices, DoNotRunAheadOfWhatTheyRead) {
  for (const std::string_view map : {"(i0+i2,i1+i3)", "(i1+i2,i0+i3)", "(63-i0+i2,63-i1+i3)"}) {
    const auto [whole, sliced] = plans_of(text(R"(
      %x = input f32[64,64]
      %first = contract f32[64,64] %x max over [2] (i0,i1+i2)
      %second = contract f32[64,64] %first min over [2,2] {}
      return %second)",
                                               map));
    EXPECT_EQ(sliced.steps.size(), whole.steps.size());
  }
}

TEST(Slices, DoNotOverwriteWhatALaterOneReads) {
  const auto [whole, sliced] = plans_of(R"(
    %x = input f32[96,40] donated
    %near = contract f32[96,40,2] %x max over [3] (i0+i3-1,i1+i2)
    %both = contract f32[96,40] %near sum over [2] (i0,i1,i2)
    %y = add f32[96,40] %both %x
    return %y)");
  EXPECT_EQ(whole.allocations.at(whole.outputs[0].allocation).kind, Plan::Allocation::Kind::Input);
}

}  // namespace
}  // namespace tenun::test
