#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "graph/parse.h"
#include "passes/graph/choose_layouts.h"
#include "passes/graph/narrow_factors.h"
#include "passes/graph/simplify.h"
#include "passes/graph/split_reductions.h"
#include "passes/memory/dependencies.h"
#include "passes/plan.h"
#include "platform/text.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/expansion.h"
#include "schedule/schedule.h"

namespace tenun::test {
namespace {

using Kind = Plan::Allocation::Kind;
using testing::Each;
using testing::Le;
using testing::SizeIs;

constexpr Target kCpu = {.vector_bytes = 32, .threads = 2};

std::string normal(std::string_view source) { return to_text(parse_graph(source)); }
Plan plan_of(std::string_view source, const Target& target = kCpu) {
  return make_plan(parse_graph(source), target, "");
}

TEST(Simplify, RemovesTransposesThatUndoEachOther) {
  EXPECT_EQ(to_text(simplify(parse_graph(R"(
    %x = input f32[2,3]
    %a = view f32[3,2] %x strides [1,3] offset 0
    %b = view f32[2,3] %a strides [1,2] offset 0
    %y = neg f32[2,3] %b
    return %y)"))),
            normal("%x = input f32[2,3]\n%y = neg f32[2,3] %x\nreturn %y"));
}

TEST(Simplify, SharesEqualNodesAndFoldsConstants) {
  EXPECT_EQ(to_text(simplify(parse_graph(R"(
    %x = input f32[4]
    %half = constant f32[] 0.5
    %one = add f32[] %half %half
    %a = exp f32[4] %x
    %b = exp f32[4] %x
    %c = mul f32[4] %b %one
    %y = sub f32[4] %a %c
    return %y)"))),
            normal("%x = input f32[4]\n%a = exp f32[4] %x\n%y = sub f32[4] %a %a\nreturn %y"));
}

TEST(Simplify, ReadsOneHalfOfAPairFromItsSource) {
  const std::string pair = R"(
    %x = input f32[3] slot 0
    %y = input f32[3] slot 1
    %blank = blank f32[2,3]
    %first = update f32[2,3] %blank %x strides [1] offset 0
    %pair = update f32[2,3] %first %y strides [1] offset 3
)";
  const std::string direct =
      to_text(simplify(parse_graph(pair + "%v = view f32[2] %y strides [-1] offset 2\nreturn %v")));
  EXPECT_EQ(to_text(simplify(parse_graph(pair + "%v = view f32[2] %pair strides [-1] offset 5\nreturn %v"))), direct);
  const std::string across = pair + "%v = view f32[2] %pair strides [1] offset 2\nreturn %v";
  EXPECT_EQ(to_text(simplify(parse_graph(across))), normal(across));
}

TEST(Simplify, JoinsAStackOfTwoLikeViews) {
  EXPECT_EQ(to_text(simplify(parse_graph(R"(
    %x = input f32[3,2]
    %even = view f32[1,3] %x strides [3,2] offset 0
    %odd = view f32[1,3] %x strides [3,2] offset 1
    %blank = blank f32[2,3]
    %first = update f32[2,3] %blank %even strides [3,1] offset 0
    %pair = update f32[2,3] %first %odd strides [3,1] offset 3
    return %pair)"))),
            normal("%x = input f32[3,2]\n%pair = view f32[2,3] %x strides [1,2] offset 0\nreturn %pair"));
}

TEST(Simplify, KeepsACastThatRounds) {
  const std::string source = "%x = input f32[4]\n%h = cast bf16[4] %x\n%y = cast f32[4] %h\nreturn %y";
  EXPECT_EQ(to_text(simplify(parse_graph(source))), normal(source));
}

TEST(SplitReductions, LeavesNoLongRun) {
  const Graph graph = split_reductions(parse_graph(R"(
    %x = input f32[10000019]
    %s = contract f32[] %x sum over [10000019] (i0)
    return %s)"),
                                       kCpu);
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Contract) continue;
    EXPECT_LE(element_count(node.get<Contraction>().reduced), 2048);
  }
}

constexpr std::string_view kLayer = R"(
  %x = input f32[2,16,8,8]
  %w = input f32[32,16,3,3]
  %v = input f32[32]
  %y = contract f32[2,32,8,8] %x %w sum over [16,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
  %scale = sqrt f32[32] %v
  %spread = view f32[2,32,8,8] %scale strides [0,1,0,0] offset 0
  %scaled = mul f32[2,32,8,8] %y %spread
  %zero = constant f32[] 0
  %out = max f32[2,32,8,8] %scaled %zero
  return %out)";

TEST(ChooseLayouts, PutsAConvolutionAndItsReadersChannelsLast) {
  const Graph graph = choose_layouts(parse_graph(kLayer));
  EXPECT_EQ(graph[graph.outputs[0]].layout, (Layout{0, 2, 3, 1}));
}

TEST(ChooseLayouts, TransposesATableOnlyIfManyOfItsRowsAreTaken) {
  for (const int taken : {10, 500}) {
    const Graph graph = choose_layouts(parse_graph(text(R"(
      %planes = input f32[32,100]
      %table = view f32[100,32] %planes strides [1,100] offset 0
      %rows = input i32[{0}]
      %places = view i32[{0},32] %rows strides [1,0] offset 0
      %result = gather f32[{0},32] %table %places axis 0 assign
      return %result)",
                                                        taken)));
    EXPECT_EQ(std::ranges::count(graph.nodes, Op::Pack, &Node::op), taken == 500 ? 1 : 0);
  }
}

TEST(Plan, RunsALayerAsOneKernelAfterItsWeightsAndCoefficients) {
  const Plan plan = plan_of(kLayer);
  ASSERT_THAT(plan.steps, SizeIs(3));
  EXPECT_THAT(plan.steps.back().nest.reductions, SizeIs(1));
  EXPECT_EQ(std::ranges::count(plan.allocations, Kind::Prepared, &Plan::Allocation::kind), 1);
}

TEST(NarrowFactors, TakesWideningOutOfAProductButKeepsRounding) {
  const Graph graph = parse_graph(R"(
    %x = input f32[4,6]
    %w = input bf16[5,6]
    %rounded = cast f16[4,6] %x
    %wide_x = cast f32[4,6] %rounded
    %wide_w = cast f32[5,6] %w
    %turned = view f32[6,5] %wide_w strides [1,6] offset 0
    %y = contract f32[4,5] %wide_x %turned sum over [6] (i0,i2) (i2,i1)
    return %y)");
  EXPECT_EQ(to_text(narrow_factors(graph)), to_text(parse_graph(R"(
    %x = input f32[4,6]
    %w = input bf16[5,6]
    %rounded = cast f16[4,6] %x
    %turned = view bf16[6,5] %w strides [1,6] offset 0
    %y = contract f32[4,5] %rounded %turned sum over [6] (i0,i2) (i2,i1)
    return %y)")));
}

Plan linear_layer(DType dtype, int rows, const Target& target, std::string_view flag = "") {
  return plan_of(text(R"(
    %x = input {0}[{1},4096]
    %w = input {0}[192,4096] {2}
    %y = contract f32[{1},192] %x %w sum over [4096] (i0,i2) (i1,i2)
    return %y)",
                      dtype, rows, flag),
                 target);
}

TEST(PrepareWeights, PacksAlikeForOneRowAndForManyInTheWeightsOwnType) {
  Target with_dots = kCpu;
  with_dots.matmul_instructions = {bfloat16_dot(kCpu.lanes(DType::F32))};
  for (const auto& [dtype, target] : {std::pair(DType::F32, kCpu), {DType::F16, kCpu}, {DType::BF16, with_dots}}) {
    const Plan one = linear_layer(dtype, 1, target);
    ASSERT_THAT(one.steps, SizeIs(2));
    ASSERT_TRUE(one.is_preparing(one.steps[0]));
    EXPECT_EQ(one.steps[0].nest.arrays.back().dtype, dtype);
    for (const int rows : {5, 3000})
      EXPECT_EQ(to_text(linear_layer(dtype, rows, target).steps[0].nest), to_text(one.steps[0].nest));
    const Nest& nest = one.steps[1].nest;
    const kernel::Kernel kernel = apply_schedule(nest, candidate_schedules(nest, target)[0], target);
    const bool has_dots = std::ranges::count(kernel.body, kernel::Opcode::Dot, &kernel::Instruction::opcode) > 0;
    EXPECT_EQ(has_dots, dtype == DType::BF16);
  }
}

TEST(PrepareWeights, LeavesAMatrixThatOneRowReadsOnlyOnce) {
  const Plan matrix_first = plan_of(R"(
    %a = input f32[192,300]
    %v = input f32[300]
    %y = contract f32[192] %a %v sum over [300] (i0,i1) (i1)
    return %y)");
  for (const Plan& plan : {linear_layer(DType::F32, 1, kCpu, "donated"), matrix_first}) {
    for (const Plan::Step& step : plan.steps) EXPECT_THAT(step.nest.reductions, SizeIs(1));
  }
}

TEST(Plan, OverwritesAnInputOnlyIfItIsDonatedAndReadInStep) {
  const auto kind_of_result = [](std::string_view flag, std::string_view strides) {
    const Plan plan = plan_of(text(R"(
      %x = input f32[4,4] {}
      %v = view f32[4,4] %x strides {} offset 0
      %y = add f32[4,4] %x %v
      return %y)",
                                   flag, strides));
    return plan.allocations[plan.outputs[0].allocation].kind;
  };
  EXPECT_EQ(kind_of_result("donated", "[4,1]"), Kind::Input);
  EXPECT_EQ(kind_of_result("donated", "[1,4]"), Kind::Result);
  EXPECT_EQ(kind_of_result("", "[4,1]"), Kind::Result);
}

TEST(Plan, CopiesAScrambledVectorOnceRatherThanForEachRow) {
  const Plan plan = plan_of(R"(
    %x = input f32[24,7,7] layout [1,2,0]
    %w = input f32[64,1176] donated
    %flat = view f32[1176] %x strides [1] offset 0
    %y = contract f32[64] %flat %w sum over [1176] (i1) (i0,i1)
    return %y)");
  ASSERT_THAT(plan.steps, SizeIs(2));
  EXPECT_EQ(plan.steps[1].nest.rank(), 2);
}

TEST(Plan, ComputesACheapValueAgainOnlyIfItIsShownTwice) {
  const auto shown = [](int times) {
    return plan_of(text(R"(
      %x = input f32[64]
      %y = input f32[{0},64]
      %negated = neg f32[64] %x
      %spread = view f32[{0},64] %negated strides [0,1] offset 0
      %z = mul f32[{0},64] %spread %y
      return %z)",
                        times));
  };
  EXPECT_THAT(shown(2).steps, SizeIs(1));
  EXPECT_THAT(shown(3).steps, SizeIs(2));
}

TEST(Plan, KeepsALongFormulaWholeOverLargeArrays) {
  const auto formula = [](int length) {
    std::string source = text("%0 = input f32[{}]\n", length);
    for (int id = 1; id <= 200; ++id) source += text("%{} = mul f32[{}] %{} %0\n", id, length, id - 1);
    return plan_of(source + "return %200");
  };
  EXPECT_THAT(formula(1 << 18).steps, SizeIs(1));
  EXPECT_THAT(formula(64).steps, SizeIs(2));
}

/// Products of 4 kB each, of which each reads the two before it.
std::string chain_of_products(int length) {
  std::string source = "%0 = input f32[32,32]\n%1 = input f32[32,32]\n";
  for (int id = 2; id < length; ++id) {
    source += text("%{} = contract f32[32,32] %{} %{} sum over [32] (i0,i2) (i2,i1)\n", id, id - 1, id - 2);
  }
  return source + text("return %{}", length - 1);
}

TEST(Plan, ReusesTheMemoryOfTemporaries) {
  EXPECT_EQ(plan_of(chain_of_products(100)).arena_bytes, std::vector<size_t>{3 * 4096});
}

TEST(Plan, SplitsTemporariesOverBuffersThatTheDeviceCanHold) {
  const Plan plan = plan_of(chain_of_products(100), {.max_buffer_bytes = 8192});
  EXPECT_THAT(plan.arena_bytes, SizeIs(2));
  EXPECT_THAT(plan.arena_bytes, Each(Le(8192)));
}

const Target kGpu = {.threads = 1 << 16,
                     .group_threads = 256,
                     .shared_bytes = 32 << 10,
                     .subgroup_threads = 32,
                     .matmul_instructions = {half_mma(DType::BF16)}};

TEST(Dependencies, JoinOnlyStepsThatShareMemory) {
  const Plan plan = plan_of(R"(
    %x = input f32[8,8]
    %y = input f32[9,9]
    %rows = contract f32[8] %x sum over [8] (i0,i1)
    %top = contract f32[] %rows max over [8] (i0)
    %others = contract f32[9] %y sum over [9] (i0,i1)
    %both = contract f32[8,9] %rows %others sum over [] (i0) (i1)
    return %top %both)",
                            kGpu);
  EXPECT_EQ(find_dependencies(plan, plan.steps), (Dependencies{{}, {0}, {}, {2, 0}}));
}

TEST(Dependencies, MakeAWriteWaitForEarlierReads) {
  const Plan plan = plan_of(R"(
    %x = input f32[512,512] donated
    %rows = contract f32[512] %x sum over [512] (i0,i1)
    %negated = neg f32[512,512] %x
    return %rows %negated)",
                            kGpu);
  EXPECT_EQ(find_dependencies(plan, plan.steps), (Dependencies{{}, {0}}));
}

TEST(TurnFilters, LetsACpuReadADepthwiseFilterInVectors) {
  const Plan plan = plan_of(R"(
    %x = input f32[1,32,14,14] layout [0,2,3,1]
    %w = input f32[32,3,3]
    %y = contract f32[1,32,14,14] %x %w sum over [3,3] (i0,i1,i2+i4-1,i3+i5-1) (i1,i4,i5)
    return %y)",
                            {});
  ASSERT_EQ(plan.steps.size(), 2);
  EXPECT_TRUE(plan.is_preparing(plan.steps[0]));
  const Nest& nest = plan.steps[1].nest;
  for (const TermId factor : nest.all_factors())
    EXPECT_EQ(nest.terms[factor].index.coefficient(nest.axes_with(Role::Parallel).back()), 1);
}

/// The multiplications of each product that skips masked rows, and of all others together.
std::pair<Sizes, int64_t> multiplications(const Plan& plan) {
  Sizes masked;
  int64_t others = 0;
  for (const auto& [nest, arguments, operations] : plan.steps) {
    if (nest.axes_with(Role::Column).empty()) continue;
    const int64_t count = nest.points(row_major(nest.rank()));
    if (store_conditions(nest).empty()) {
      others += count;
    } else {
      masked.push_back(count);
    }
  }
  return {masked, others};
}

TEST(CommuteGathers, MultipliesEachRowOfASmallTableOnce) {
  const auto multiplications_with = [](int rows) {
    return multiplications(plan_of(text(R"(
      %table = input f32[{0},256]
      %index = input i64[1000]
      %w = input f32[256,64]
      %g = input f32[1000,64]
      %indices = view i64[1000,256] %index strides [1,0] offset 0
      %x = gather f32[1000,256] %table %indices axis 0 assign
      %y = contract f32[1000,64] %x %w sum over [256] (i0,i2) (i2,i1)
      %dw = contract f32[256,64] %x %g sum over [1000] (i2,i0) (i2,i1)
      %dx = contract f32[1000,256] %g %w sum over [64] (i0,i2) (i1,i2)
      %zeros = constant f32[{0},256] 0
      %dtable = scatter f32[{0},256] %zeros %indices %dx axis 0 sum
      return %y %dw %dtable)",
                                        rows)))
        .second;
  };
  EXPECT_EQ(multiplications_with(40), 3 * 40 * 256 * 64);
  EXPECT_EQ(multiplications_with(900), 3 * 1000 * 256 * 64);
}

constexpr std::string_view kConvolution = R"(
  %x = input f32[16,128,16,16]
  %w = input f32[128,128,3,3]
  %y = contract f32[16,128,16,16] %x %w sum over [128,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
  return %y)";
constexpr int64_t kDirectMultiplications = int64_t{16} * 128 * 16 * 16 * 128 * 9;

TEST(Winograd, MasksBothTheDirectProductAndAQuarterOfIt) {
  const Plan plan = plan_of(kConvolution);
  const auto [masked, others] = multiplications(plan);
  EXPECT_THAT(masked, testing::ElementsAre(kDirectMultiplications, kDirectMultiplications / 4));
  EXPECT_EQ(others, 0);
  // Each transform of the data is one pass along both axes.
  EXPECT_EQ(std::ranges::count_if(plan.steps, &Nest::has_nested_reduction, &Plan::Step::nest), 2);
}

TEST(Winograd, LeavesAGpuTheDirectProduct) {
  const auto [masked, others] = multiplications(plan_of(kConvolution, kGpu));
  EXPECT_THAT(masked, SizeIs(0));
  EXPECT_EQ(others, kDirectMultiplications);
}

TEST(Winograd, MasksEachPartOfAFilterGradientThatIsSplit) {
  const auto [masked, others] = multiplications(plan_of(R"(
    %x = input f32[29,64,16,16]
    %dy = input f32[29,64,16,16]
    %dw = contract f32[64,64,3,3] %dy %x sum over [29,16,16] (i4,i0,i5,i6) (i4,i1,i5+i2-1,i6+i3-1)
    return %dw)",
                                                        {.vector_bytes = 32, .threads = 4}));
  constexpr int64_t kAnImage = int64_t{64} * 64 * 9 * 16 * 16;
  EXPECT_THAT(masked, testing::ElementsAre(24 * kAnImage, 5 * kAnImage, 29 * kAnImage / 4));
  // Only the guard's sample is left.
  EXPECT_LT(others, kAnImage);
}

TEST(Winograd, MultipliesTheSampleOfAFilterGradientInBfloat16) {
  const Plan plan = plan_of(R"(
    %x = input f32[29,64,16,16]
    %dy = input f32[29,64,16,16]
    %dw = contract f32[64,64,3,3] %dy %x sum over [29,16,16] (i4,i0,i5,i6) (i4,i1,i5+i2-1,i6+i3-1)
    return %dw)");
  const auto has_narrow_factors = [](const Plan::Step& step) {
    const auto is_narrow = [&](TermId factor) { return step.nest.terms[factor].dtype == DType::BF16; };
    return std::ranges::count_if(step.nest.all_factors(), is_narrow) == 2;
  };
  EXPECT_TRUE(std::ranges::any_of(plan.steps, has_narrow_factors));
}

TEST(Winograd, FillsEachHashTableJustBeforeItsScatter) {
  const Plan plan = plan_of(R"(
    %x = input f32[16,64,64,64]
    %w = input f32[64,64,3,3]
    %y = contract f32[16,64,64,64] %x %w sum over [64,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
    return %y)");
  int scatters = 0;
  for (size_t step = 1; step < plan.steps.size(); ++step) {
    if (plan.steps[step].nest.axes_with(Role::Serial).empty()) continue;
    ++scatters;
    EXPECT_EQ(plan.steps[step - 1].arguments.size(), 1) << to_text(plan.steps[step - 1].nest);
  }
  EXPECT_EQ(scatters, 3);
}

TEST(Winograd, StoresNoTransformOfAChangingFilterThatFewTilesRead) {
  const auto stores_transform = [](int batch, int threads) {
    const Target target{.threads = threads, .level2_bytes = 1 << 20};
    const Plan plan = plan_of(text(R"(
      %x = input f32[{0},256,8,8]
      %w = input f32[256,256,3,3] slot 1 donated
      %y = contract f32[{0},256,8,8] %x %w sum over [256,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
      return %y)",
                                   batch),
                              target);
    EXPECT_THAT(multiplications(plan).first, SizeIs(testing::Ge(2)));
    return std::ranges::none_of(plan.steps,
                                [&](const Plan::Step& step) { return find_expansion(step.nest, target).has_value(); });
  };
  EXPECT_FALSE(stores_transform(8, 2));
  EXPECT_TRUE(stores_transform(64, 2));
  EXPECT_TRUE(stores_transform(16, 64));
}

TEST(Winograd, ReadsLastingWeightsOnlyInPreparingStepsOrUnderAMask) {
  const Plan plan = plan_of(kConvolution);
  const auto is_weights = [&](const Plan::Argument& argument) {
    const Plan::Allocation& allocation = plan.allocations[argument.allocation];
    return allocation.kind == Kind::Input && allocation.place == 1;
  };
  int readers = 0;
  for (const Plan::Step& step : plan.steps) {
    if (std::ranges::none_of(step.arguments, is_weights)) continue;
    ++readers;
    EXPECT_TRUE(plan.is_preparing(step) || !store_conditions(step.nest).empty()) << to_text(step.nest);
  }
  EXPECT_GT(readers, 2);
}

}  // namespace
}  // namespace tenun::test
