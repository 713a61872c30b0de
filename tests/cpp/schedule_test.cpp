// Computations that take the schedules' less common paths, which random graphs reach only now and then.

#include "agreement.h"
#include "device_matrix.h"
#include "device_runner.h"
#include "execute/stats.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/system.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

class Schedules : public DeviceTest {
 protected:
  /// Drivers take long to compile, so a quick run leaves their variants with fewer abilities to the interpreter.
  void SetUp() override {
    if (GetParam().graphs < 10 && !environment_variable("TENUN_TEST_SCALE")) GTEST_SKIP();
  }
};
INSTANTIATE_TEST_SUITE_P(Devices, Schedules, testing::ValuesIn(all_variants()), variant_name);

TEST_P(Schedules, MultiplyHalfMatricesInEveryLayout) {
  const auto expect_product = [](DType half, int rows, int columns, int depth, std::string_view left,
                                 std::string_view right) {
    expect_agreement(backend(), text(R"(
      %a = input {0}[{1},{3}] layout {4}
      %b = input {0}[{3},{2}] layout {5}
      %c = contract f32[{1},{2}] %a %b sum over [{3}] (i0,i2) (i2,i1)
      %narrow = cast {0}[{1},{2}] %c
      return %narrow)",
                                     half, rows, columns, depth, left, right));
  };
  expect_product(DType::BF16, 64, 48, 64, "[0,1]", "[0,1]");
  expect_product(DType::F16, 40, 72, 24, "[1,0]", "[1,0]");
  expect_product(DType::BF16, 37, 21, 45, "[0,1]", "[1,0]");
}

TEST_P(Schedules, MultiplyInTf32InEveryLayout) {
  for (const auto& [left, right] : {std::pair("[0,1]", "[0,1]"), {"[1,0]", "[1,0]"}}) {
    expect_agreement(backend(), text(R"(
      %a = input f32[44,52] layout {}
      %b = input f32[52,36] layout {}
      %c = contract f32[44,36] %a %b sum over [52] (i0,i2) (i2,i1) tf32
      return %c)",
                                     left, right));
  }
}

TEST_P(Schedules, RoundFactorsToTf32OnlyWhereItIsAllowed) {
  // The last bit is lost in TF32.
  const Scalar factor = Scalar::from_double(DType::F32, 1 + 0x1p-12);
  const Graph graph = parse_graph(R"(
    %a = input f32[32,64]
    %b = input f32[64,32]
    %exact = contract f32[32,32] %a %b sum over [64] (i0,i2) (i2,i1)
    %rounded = contract f32[32,32] %a %b sum over [64] (i0,i2) (i2,i1) tf32
    return %exact %rounded)");
  const std::vector<Elements> results =
      run_once(backend(), graph, {Elements(2048, factor), Elements(2048, Scalar::from_double(DType::F32, 1))});
  EXPECT_EQ(results[0], Elements(1024, Scalar::from_double(DType::F32, 64 + 0x1p-6)));
  const bool is_rounded = results[1] != results[0] || GetParam().name == "interpreter";
  if (is_rounded) {
    EXPECT_EQ(results[1], Elements(1024, Scalar::from_double(DType::F32, 64)));
  }
}

TEST_P(Schedules, GatherFromSmallTables) {
  // The places run past both ends of each table.
  for (const auto& [dtype, size] : {std::pair(DType::F32, 7), {DType::I32, 32}, {DType::F32, 100}, {DType::F64, 19}}) {
    expect_agreement(backend(), text(R"(
      %tables = input {0}[3,{1}]
      %place = iota i32[3,70]
      %factor = constant i32[] 11
      %modulus = constant i32[] {2}
      %scaled = mul i32[3,70] %place %factor
      %spread = rem i32[3,70] %scaled %modulus
      %two = constant i32[] 2
      %places = sub i32[3,70] %spread %two
      %found = gather {0}[3,70] %tables %places axis 1 assign
      return %found)",
                                     dtype, size, size + 5));
  }
}

TEST_P(Schedules, SumTheSquaredDifferencesOfAllPairs) {
  expect_agreement(backend(), R"(
    %a = input f32[67,35]
    %b = input f32[70,35]
    %rows = view f32[67,70,35] %a strides [35,0,1] offset 0
    %columns = view f32[67,70,35] %b strides [0,35,1] offset 0
    %differences = sub f32[67,70,35] %rows %columns
    %squares = mul f32[67,70,35] %differences %differences
    %sums = contract f32[67,70] %squares sum over [35] (i0,i1,i2)
    return %sums)");
}

TEST_P(Schedules, MultiplyFactorsOfTheirOwnTypes) {
  struct Case {
    std::string_view left, right, sums;
    int rows, columns, depth;
  };
  // Depths are whole groups of a dot instruction, or not. %b comes from several inputs, and so is not packed.
  for (const auto& [left, right, sums, rows, columns, depth] :
       {Case{"u8", "i8", "i32", 9, 40, 36}, Case{"u8", "i8", "i32", 7, 20, 19}, Case{"i8", "i8", "i32", 1, 70, 20},
        Case{"f32", "bf16", "f32", 20, 70, 18}, Case{"f16", "bf16", "f32", 3, 24, 17},
        Case{"bf16", "bf16", "f32", 1, 150, 70}, Case{"bf16", "bf16", "f32", 14, 35, 33}}) {
    expect_agreement(backend(), text(R"(
      %a = input {0}[{3},{5}]
      %w = input {1}[{4},{5}]
      %v = input {1}[{4},{5}] layout [1,0]
      %picks = input bool[{4},{5}]
      %b = select {1}[{4},{5}] %picks %w %v
      %of_w = contract {2}[{3},{4}] %a %w sum over [{5}] (i0,i2) (i1,i2)
      %of_v = contract {2}[{3},{4}] %a %v sum over [{5}] (i0,i2) (i1,i2)
      %of_b = contract {2}[{3},{4}] %a %b sum over [{5}] (i0,i2) (i1,i2)
      %outer = contract {2}[{3},{4}] %a %w sum over [] (i0,1) (i1,2)
      return %of_w %of_v %of_b %outer)",
                                     left, right, sums, rows, columns, depth));
  }
}

TEST_P(Schedules, MultiplyBytesAtTheEndsOfTheirTypes) {
  struct Bytes {
    std::string_view dtype;
    int least, greatest;
  };
  constexpr Bytes kUnsigned{"u8", 0, 255};
  constexpr Bytes kSigned{"i8", -128, 127};
  for (const auto& [left, right] : {std::pair(kUnsigned, kSigned), {kSigned, kSigned}, {kSigned, kUnsigned}}) {
    expect_agreement(backend(), text(R"(
      %picks_a = input bool[7,44]
      %picks_w = input bool[40,44]
      %least_a = constant {0}[] {1}
      %greatest_a = constant {0}[] {2}
      %least_w = constant {3}[] {4}
      %greatest_w = constant {3}[] {5}
      %a = select {0}[7,44] %picks_a %least_a %greatest_a
      %w = select {3}[40,44] %picks_w %least_w %greatest_w
      %y = contract i32[7,40] %a %w sum over [44] (i0,i2) (i1,i2)
      return %y)",
                                     left.dtype, left.least, left.greatest, right.dtype, right.least, right.greatest));
  }
}

TEST_P(Schedules, MultiplyOneRowOfShortsByPackedCodes) {
  // As `JoinedWeights` records it, for 3 blocks of 128 outputs. Factors spread the small inputs over all bits.
  expect_agreement(backend(), R"(
    %numbers = input i16[96]
    %factor = constant i16[] 12345
    %product = mul i16[96] %numbers %factor
    %ten = constant i16[] 10
    %row = shr i16[96] %product %ten
    %small = input i32[2,3,4,64]
    %spreading = constant i32[] 1234567891
    %spread = mul i32[2,3,4,64] %small %spreading
    %scale = input f32[2,3,64]
    %places = iota i32[32]
    %words = view i32[2,64,3,4,4,2] %spread strides [768,1,256,64,0,0] offset 0
    %distances = view i32[2,64,3,4,4,2] %places strides [0,0,0,0,-4,-16] offset 28
    %scales = view f32[2,64,3,4,4,2] %scale strides [192,1,64,0,0,0] offset 0
    %raised = shl i32[2,64,3,4,4,2] %words %distances
    %top = constant i32[] 28
    %fields = shr i32[2,64,3,4,4,2] %raised %top
    %codes = cast f32[2,64,3,4,4,2] %fields
    %scaled = mul f32[2,64,3,4,4,2] %codes %scales
    %weights = view f32[128,96] %scaled strides [96,1] offset 0
    %x = cast f32[96] %row
    %y = contract f32[128] %x %weights sum over [96] (i1) (i0,i1)
    return %y)");
}

TEST_P(Schedules, MultiplyOneRowByWeightsWithAnEpilogue) {
  expect_agreement(backend(), R"(
    %x = input f32[1,2100]
    %w = input f32[75,2100]
    %fleeting = input f32[75,2100] donated
    %bias = input f32[1,75]
    %y = contract f32[1,75] %x %w sum over [2100] (i0,i2) (i1,i2)
    %z = contract f32[1,75] %fleeting %x sum over [2100] (i1,i2) (i0,i2)
    %sum = add f32[1,75] %y %bias
    return %sum %z)");
}

TEST_P(Schedules, CompareWidenedIntegersWithConstants) {
  for (const auto& [narrow, wide] : {std::pair("i32", "i64"), {"i8", "i64"}, {"u32", "u64"}}) {
    expect_agreement(backend(), text(R"(
      %x = input {0}[40]
      %wide = cast {1}[40] %x
      %two = constant {1}[] 2
      %above = lt bool[40] %two %wide
      %below = lt bool[40] %wide %two
      %from = le bool[40] %two %wide
      %same = eq bool[40] %wide %two
      %greater = max {1}[40] %wide %two
      return %above %below %from %same %greater)",
                                     narrow, wide));
  }
}

TEST_P(Schedules, ConvolveHalfValuesWithPadding) {
  expect_agreement(backend(), R"(
    %x = input f16[2,8,5,5] layout [0,2,3,1]
    %w = input f16[20,8,3,3]
    %wide_x = cast f32[2,8,5,5] %x
    %wide_w = cast f32[20,8,3,3] %w
    %y = contract f32[2,20,5,5] %wide_x %wide_w sum over [8,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
    return %y)");
}

TEST_P(Schedules, ConvolveThreeChannelsInWideWindows) {
  expect_agreement(backend(), R"(
    %x = input f32[2,3,8,16]
    %w = input f32[24,3,5,5]
    %dy = input f32[2,24,4,8]
    %y = contract f32[2,24,4,8] %x %w sum over [3,5,5] (i0,i4,2*i2+i5-2,2*i3+i6-2) (i1,i4,i5,i6)
    %dw = contract f32[24,3,5,5] %x %dy sum over [2,4,8] (i4,i1,i2+2*i5-2,i3+2*i6-2) (i4,i0,i5,i6)
    return %y %dw)");
}

TEST_P(Schedules, ConvolveBfloat16InPairsOfChannelsAndOfImages) {
  expect_agreement(backend(), R"(
    %x = input bf16[4,6,5,5] layout [0,2,3,1]
    %w = input bf16[20,6,3,3]
    %dy = input bf16[4,20,5,5]
    %y = contract f32[4,20,5,5] %x %w sum over [6,3,3] (i0,i4,i2+i5-1,i3+i6-1) (i1,i4,i5,i6)
    %dw = contract f32[20,6,3,3] %x %dy sum over [4,5,5] (i4,i1,i2+i5-1,i3+i6-1) (i4,i0,i5,i6)
    return %y %dw)");
}

TEST_P(Schedules, MixAlongTwoAxesInTurn) {
  expect_agreement(backend(), R"(
    %x = input f32[9,10,21]
    %table = input f32[6,6]
    %rows = contract f32[6,3,10,21] %x %table sum over [6] (4*i1+i4-1,i2,i3) (i0,i4)
    %both = contract f32[6,6,3,3,21] %rows %table sum over [6] (i1,i2,4*i3+i5-1,i4) (i0,i5)
    return %both)");
}

TEST_P(Schedules, ReadEverySecondElementUpToTheLast) {
  for (const std::string_view dtype : {"f32", "f64", "i32"}) {
    for (const int count : {32, 37}) {
      expect_agreement(backend(), text(R"(
        %x = input {0}[{1}]
        %even = view {0}[{2}] %x strides [2] offset 0
        %padded = contract {0}[{2}] %x max over [3] (2*i0+i1-1)
        return %even %padded)",
                                       dtype, 2 * count - 1, count));
    }
  }
}

TEST_P(Schedules, TransposeWithPaddingAndLeftovers) {
  expect_agreement(backend(), R"(
    %x = input f32[37,70]
    %turned = view f32[70,37] %x strides [1,70] offset 0
    %flat = view f32[2590] %turned strides [1] offset 0
    %padded = contract f32[70,48] %x sum over [] (i1-2,i0)
    %w = input f32[40,70]
    %product = contract f32[37,40] %x %w sum over [70] (i0,i2) (i1,i2)
    return %flat %padded %product)");
}

TEST_P(Schedules, ConvolveEachChannelAlone) {
  for (const int taps : {3, 7}) {
    expect_agreement(backend(), text(R"(
      %x = input f32[2,21,6,11] layout [0,2,3,1]
      %w = input f32[21,{0},{0}]
      %y = contract f32[2,21,6,11] %x %w sum over [{0},{0}] (i0,i1,i2+i4-{1},i3+i5-{1}) (i1,i4,i5)
      return %y)",
                                     taps, taps / 2));
  }
}

TEST_P(Schedules, ConvolveInGroupsOfAFewChannels) {
  for (const int width : {2, 3, 4, 8}) {
    expect_agreement(backend(), text(R"(
      %x = input f32[2,5,{0},4,11] layout [0,3,4,1,2]
      %w = input f32[5,{0},{0},3,3]
      %y = contract f32[2,5,{0},4,11] %x %w sum over [{0},3,3] (i0,i1,i5,i3+i6-1,i4+i7-1) (i1,i2,i5,i6,i7)
      return %y)",
                                     width));
  }
}

TEST_P(Schedules, CopyAFactorInVectorsThatEndPastItsRows) {
  expect_agreement(backend(), R"(
    %a = input f32[270,37]
    %b = input f32[270,21]
    %turned = contract f32[37,21] %a %b sum over [270] (i2,i0) (i2,i1)
    %x = input f32[2,3,9,21]
    %w = input f32[20,3,3,3]
    %y = contract f32[2,20,5,11] %x %w sum over [3,3,3] (i0,i4,2*i2+i5-1,2*i3+i6-1) (i1,i4,i5,i6)
    return %turned %y)");
}

TEST_P(Schedules, RunALongEpilogueOnALargeBlock) {
  expect_agreement(backend(), R"(
    %a = input f32[130,20]
    %b = input f32[20,132]
    %old = input f32[130,132] donated
    %c = contract f32[130,132] %a %b sum over [20] (i0,i2) (i2,i1)
    %t = tanh f32[130,132] %c
    %new = add f32[130,132] %t %old
    return %new %c)");
}

TEST_P(Schedules, SplitALongMatmulWithASmallResult) {
  expect_agreement(backend(), R"(
    %a = input f32[4500,5]
    %b = input f32[4500,12]
    %c = contract f32[5,12] %a %b sum over [4500] (i2,i0) (i2,i1)
    return %c)");
}

TEST_P(Schedules, ReduceRowsAndColumnsInTeams) {
  expect_agreement(backend(), R"(
    %x = input f32[300,520]
    %rows = contract f32[300] %x sum over [520] (i0,i1)
    %peaks = contract f32[300] %x max over [520] (i0,i1)
    %columns = contract f32[520] %x sum over [300] (i1,i0)
    %dips = contract f32[520] %x min over [300] (i1,i0)
    return %rows %peaks %columns %dips)");
}

TEST_P(Schedules, MultiplyAVectorByAMatrixOfPrimeSize) {
  for (const std::string_view layout : {"[0,1]", "[1,0]"}) {
    expect_agreement(backend(), text(R"(
      %matrix = input f32[1021,131] layout {}
      %vector = input f32[131]
      %product = contract f32[1021] %matrix %vector sum over [131] (i0,i1) (i1)
      return %product)",
                                     layout));
  }
}

TEST(HostKernels, TakeOverWhatTheDeviceLacksAndAreCounted) {
  const auto moved = [](std::string_view variant, std::string_view source) {
    const int64_t before = stats().kernels_on_host;
    expect_agreement(device(variant), source);
    return stats().kernels_on_host > before;
  };
  const std::string_view wide = "%x = input f64[9]\n%y = mul f64[9] %x %x\nreturn %y";
  EXPECT_FALSE(moved("interpreter", wide));
  EXPECT_TRUE(moved("interpreter/no-f64", wide));
  // The remainder has a loop of its own, inside that of the sum.
  const std::string_view nested = R"(
    %x = input f64[9000,90] layout [1,0]
    %two = constant f64[] 2
    %r = rem f64[9000,90] %x %two
    %s = contract f64[9000] %r max over [90] (i0,i1)
    return %s)";
  EXPECT_TRUE(moved("interpreter/cramped", nested));
}

TEST_P(Schedules, ScanShortAndLongAxes) {
  expect_agreement(backend(), R"(
    %x = input i32[3,2500,2]
    %short = scan i32[3,2500,2] %x axis 2 max
    %long = scan i32[3,2500,2] %x axis 1 sum
    %flat = view i32[15000] %x strides [1] offset 0
    %all = scan i32[15000] %flat axis 0 sum
    return %short %long %all)");
}

TEST_P(Schedules, ScatterValuesThatTakeADivisionToFind) {
  expect_agreement(backend(), R"(
    %base = input i32[8]
    %places = input i32[24]
    %grid = input i32[4,6] layout [1,0]
    %values = view i32[24] %grid strides [1] offset 0
    %last = scatter i32[8] %base %places %values axis 0 assign
    return %last)");
}

TEST_P(Schedules, TransposeInSquares) {
  expect_agreement(backend(), R"(
    %x = input f16[2,80,32] layout [0,2,1]
    %wide = cast f32[2,80,32] %x
    %y = input f32[2,80,32]
    %z = add f32[2,80,32] %y %wide
    return %z)");
}

TEST_P(Schedules, TransposeInPatches) {
  expect_agreement(backend(), R"(
    %x = input f32[3,40,28] layout [0,2,1]
    %y = input f32[3,40,28]
    %z = add f32[3,40,28] %x %y
    return %z)");
}

TEST_P(Schedules, ScatterMoreValuesThanADriverLetsOneThreadLoopOver) {
  expect_agreement(backend(), R"(
    %base = input i32[8]
    %places = input i32[70000]
    %values = input i32[70000]
    %sums = scatter i32[8] %base %places %values axis 0 sum
    %last = scatter i32[8] %base %places %values axis 0 assign
    return %sums %last)");
}

TEST_P(Schedules, ScatterThousandsOfRowsByOneListOfIndices) {
  expect_agreement(backend(), R"(
    %base = input f32[2,20,3]
    %list = input i64[2,8300]
    %places = view i64[2,8300,2] %list strides [8300,1,0] offset 0
    %values = input f32[2,8300,2]
    %greatest = scatter f32[2,20,3] %base %places %values axis 1 max
    return %greatest)");
}

TEST_P(Schedules, ReadMoreArraysThanOneKernelCanTake) {
  constexpr int kInputs = 128;
  std::string source;
  for (int id = 0; id < kInputs; ++id) source += text("%{} = input i32[5]\n", id);
  for (int pair = 0; pair < kInputs - 1; ++pair) {
    source += text("%{} = add i32[5] %{} %{}\n", kInputs + pair, 2 * pair, 2 * pair + 1);
  }
  expect_agreement(backend(), source + text("return %{}", 2 * kInputs - 2));
}

}  // namespace
}  // namespace tenun::test
