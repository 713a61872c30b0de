#include "passes/optimizations.h"

#include <gmock/gmock.h>

#include "agreement.h"
#include "device_matrix.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/error.h"
#include "platform/text.h"
#include "random_graph.h"

namespace tenun::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// A layer of widened halves whose coefficient comes late, an update in place, and a transform along two axes.
constexpr std::string_view kMixture = R"(
  %x = input bf16[20,32]
  %w = input bf16[24,32]
  %bias = input f32[24]
  %old = input f32[20,24] donated
  %image = input f32[9,10,21]
  %table = input f32[6,6]
  %wide_x = cast f32[20,32] %x
  %wide_w = cast f32[24,32] %w
  %y = contract f32[20,24] %wide_x %wide_w sum over [32] (i0,i2) (i1,i2)
  %square = mul f32[24] %bias %bias
  %spread = view f32[20,24] %square strides [0,1] offset 0
  %biased = add f32[20,24] %y %spread
  %new = add f32[20,24] %old %biased
  %rows = contract f32[6,3,10,21] %image %table sum over [6] (4*i1+i4-1,i2,i3) (i0,i4)
  %both = contract f32[6,6,3,3,21] %rows %table sum over [6] (i1,i2,4*i3+i5-1,i4) (i0,i5)
  return %new %both)";

std::string steps_of(std::string_view source, Optimizations enabled) {
  std::string lines;
  for (const Plan::Step& step : make_plan(parse_graph(source), {}, "", 0, enabled).steps) lines += to_text(step.nest);
  return lines;
}

TEST(Optimizations, AreNamedInAListAndUnknownNamesAreRefused) {
  const Optimizations some = Optimizations::without("fuse, winograd,");
  EXPECT_FALSE(some.has(Optimization::Fuse));
  EXPECT_FALSE(some.has(Optimization::Winograd));
  EXPECT_TRUE(some.has(Optimization::FuseAttention));
  EXPECT_FALSE(Optimizations::without("matmul_instructions").has(Optimization::MatmulInstructions));
  EXPECT_THAT([] { Optimizations::without("fuse,fusion"); },
              ThrowsMessage<UsageError>(AllOf(HasSubstr("'fusion'"), HasSubstr("prepare_weights"))));
}

TEST(Optimizations, ChangeAPlan) {
  for (const char* name : {"narrow_factors", "prepare_weights", "hoist_small", "inline_elementwise",
                           "inline_transforms", "fuse", "donation"}) {
    EXPECT_NE(steps_of(kMixture, Optimizations::without(name)), steps_of(kMixture, {})) << name;
  }
}

class WithoutOne : public testing::TestWithParam<std::string_view> {};
INSTANTIATE_TEST_SUITE_P(Optimizations, WithoutOne, testing::ValuesIn(kOptimizationNames),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(WithoutOne, ResultsStayRight) {
  constexpr uint64_t kGraphs = 4;
  uint64_t seed = 100 * (std::ranges::find(kOptimizationNames, GetParam()) - kOptimizationNames.begin());
  for (const char* device : {"cpu/dots/small-cache", "interpreter"}) {
    const std::unique_ptr<Backend> backend = open_variant(text("{}/without-{}", device, GetParam()));
    expect_agreement(*backend, kMixture);
    for (const uint64_t end = seed + kGraphs; seed < end; ++seed)
      EXPECT_EQ(find_fault(*backend, random_graph(seed)), std::nullopt) << device << ", seed " << seed;
  }
}

}  // namespace
}  // namespace tenun::test
