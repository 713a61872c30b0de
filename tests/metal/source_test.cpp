// Whole graphs as Metal's text. The tests of SlowMetal compile too many kernels for `make test`.

#include "emit/c_source.h"
#include "fixture.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "schedule/schedule.h"
#include "setup/probe.h"
#include "setup/self_test.h"

namespace tenun::metal {
namespace {

using testing::HasSubstr;
using testing::Not;

class MetalSource : public OnTheDouble {
 protected:
  /// Of each schedule that the tuner would try.
  std::vector<std::string> matmul_sources(DType factor) {
    const Target& target = device().target();
    const Graph graph = parse_graph(text(R"(
      %a = input {0}[512,512]
      %b = input {0}[512,512]
      %y = contract f32[512,512] %a %b sum over [512] (i0,i2) (i2,i1)
      return %y)",
                                         factor));
    const Nest nest = make_plan(graph, target, "plan").steps.at(0).nest;
    std::vector<std::string> sources;
    for (const Schedule& schedule : candidate_schedules(nest, target))
      sources.push_back(metal_source(apply_schedule(nest, schedule, target), "matmul", target));
    return sources;
  }
};

TEST_F(MetalSource, MultipliesHalvesInMatrices) {
  EXPECT_THAT(matmul_sources(DType::F16), testing::Each(HasSubstr("simdgroup_half8x8")));
  EXPECT_THAT(matmul_sources(DType::BF16), testing::Each(HasSubstr("simdgroup_bfloat8x8")));
}

TEST_F(MetalSource, LetsTheTunerTryFloatsWithAndWithoutMatrices) {
  const std::vector<std::string> sources = matmul_sources(DType::F32);
  EXPECT_THAT(sources.front(), HasSubstr("simdgroup_float8x8"));
  EXPECT_THAT(sources.back(), Not(HasSubstr("simdgroup")));
}

TEST_F(MetalSource, ForbidsFusingProductsAndSums) {
  EXPECT_THAT(matmul_sources(DType::F32), testing::Each(HasSubstr("#pragma STDC FP_CONTRACT OFF")));
}

class SlowMetal : public OnTheDouble {
 protected:
  static void expect_to_pass_self_test() {
    for (const SelfTestFailure& failure : self_test(open_device("metal"), SelfTestDepth::Full))
      ADD_FAILURE() << failure.operation << ": " << failure.problem;
  }
};

TEST_F(SlowMetal, PassesTheSelfTestOnEachKindOfGpu) {
  for (const FakeGpu& gpu : {kApple, kDiscrete, kIntegrated}) {
    control().gpus = {gpu};
    expect_to_pass_self_test();
  }
}

TEST_F(SlowMetal, PassesTheSelfTestOnTheOldestSystem) {
  control().macos = 11;
  expect_to_pass_self_test();
}

TEST_F(SlowMetal, IsTestedAndTimedInAChildProcess) {
  setenv("LD_LIBRARY_PATH", DOUBLE_FOLDER, 1);
  const Verdict verdict = probe("metal");
  EXPECT_EQ(verdict.kind, Verdict::Kind::Passed) << verdict.problem;
  EXPECT_GT(verdict.merit, 0);
}

}  // namespace
}  // namespace tenun::metal
