// Graphs whose sizes keep changing are right at every size, and soon compile nothing.

#include <gtest/gtest.h>

#include <functional>

#include "agreement.h"
#include "backend/kernel/kernel_backend.h"
#include "device/driver.h"
#include "device_matrix.h"
#include "device_runner.h"
#include "execute/stats.h"
#include "graph/parse.h"
#include "interpreter/interpreter.h"
#include "platform/files.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

/// One step of attention over a cache of `n` keys, which it lengthens.
std::string decoding(int64_t n) {
  return text(R"(
    %q = input f32[4,16]
    %old = input f32[4,{0},16] donated
    %new = input f32[4,1,16]
    %blank = blank f32[4,{1},16]
    %most = update f32[4,{1},16] %blank %old strides [{2},16,1] offset 0
    %keys = update f32[4,{1},16] %most %new strides [{2},16,1] offset {3}
    %scores = contract f32[4,{1}] %q %keys sum over [16] (i0,i2) (i0,i1,i2)
    %top = contract f32[4] %scores max over [{1}] (i0,i1)
    %mixed = contract f32[4,16] %scores %keys sum over [{1}] (i0,i2) (i0,i2,i1)
    return %keys %top %mixed)",
              n - 1, n, n * 16, (n - 1) * 16);
}

/// Products with `n` rows, columns and reduced points, a padded window, a scan and a constant that follows the size.
std::string encoding(int64_t n) {
  return text(R"(
    %x = input f32[2,{0},24]
    %w = input f32[40,24]
    %y = contract f32[2,{0},40] %x %w sum over [24] (i0,i1,i3) (i2,i3)
    %scores = contract f32[2,{0},{0}] %y %y sum over [40] (i0,i1,i3) (i0,i2,i3)
    %mixed = contract f32[2,{0},24] %scores %x sum over [{0}] (i0,i1,i3) (i0,i3,i2)
    %pooled = contract f32[2,{0},24] %x max over [3] (i0,i1+i3-1,i2)
    %running = scan f32[2,{0},24] %pooled axis 1 sum
    %count = constant f32[] {0}
    %mean = div f32[2,{0},24] %running %count
    return %mixed %mean)",
              n);
}

/// The kernels that are compiled for each of these sizes in turn.
std::vector<int64_t> compilations(Backend& backend, const std::function<std::string(int64_t)>& source,
                                  const Shape& sizes) {
  std::vector<std::unique_ptr<Executable>> held;
  std::vector<int64_t> counts;
  for (const int64_t size : sizes) {
    const Graph graph = parse_graph(source(size));
    const int64_t before = stats().kernels_compiled;
    held.push_back(backend.compile(graph));
    counts.push_back(stats().kernels_compiled - before);
    EXPECT_EQ(find_fault(backend, graph), std::nullopt) << "at size " << size;
  }
  return counts;
}

std::unique_ptr<Backend> uncached(std::unique_ptr<Device> device) {
  return make_kernel_backend(std::move(device), {.candidate = 0, .cache_folder = std::nullopt});
}

/// Four layers of one width on `n` rows.
std::string layers(int64_t width, int64_t n) {
  std::string source = text("%y0 = input f32[{},{}]\n", n, width);
  for (int layer = 0; layer < 4; ++layer) {
    source +=
        text("%w{0} = input f32[{2},{2}]\n%y{1} = contract f32[{3},{2}] %y{0} %w{0} sum over [{2}] (i0,i2) (i1,i2)\n",
             layer, layer + 1, width, n);
  }
  return source + "return %y4";
}

TEST(SymbolicPlans, AModelOfAnotherWidthKeepsItsWeightsPacked) {
  const std::unique_ptr<Backend> backend = uncached(open_device("cpu"));
  for (const int64_t width : {24, 40}) {
    for (const int64_t rows : {33, 34, 35, 37}) {
      const Graph graph = parse_graph(layers(width, rows));
      std::vector<Stored> inputs;
      for (const Node& node : graph.nodes) {
        if (node.op == Op::Input) inputs.push_back(fresh(backend->memory().allocate(node.type.bytes()), row_major(2)));
      }
      backend->compile(graph)->run(inputs, {});
      EXPECT_FALSE(inputs.back().derived->empty()) << rows << " rows of " << width;
    }
  }
}

TEST(SymbolicPlans, MatricesThatKeepChangingAreNoWeights) {
  const auto of_width = [](int64_t width) { return layers(width, 5); };
  const auto counts =
      compilations(*uncached(open_device("cpu")), of_width, {33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43});
  EXPECT_EQ(counts.back(), 0);
}

TEST(SymbolicPlans, ACpuCompilesNothingFromTheFourthSizeOn) {
  for (const auto& source : {decoding, encoding}) {
    const auto counts =
        compilations(*uncached(open_device("cpu")), source, {41, 42, 43, 44, 47, 48, 63, 64, 65, 127, 129, 200});
    EXPECT_GT(counts[0], 0);
    EXPECT_EQ(Shape(counts.begin() + 3, counts.end()), Shape(9, 0));
  }
}

TEST(SymbolicPlans, AGpuCompilesOnlyWhenASizeDoubles) {
  for (const auto& source : {decoding, encoding}) {
    const auto backend =
        uncached(make_interpreter_device({.threads = 4096, .group_threads = 256, .shared_bytes = 32 << 10}));
    const auto counts = compilations(*backend, source, {41, 42, 43, 44, 47, 63, 67, 68, 100});
    EXPECT_EQ(Shape({counts[3], counts[4], counts[5], counts[7], counts[8]}), Shape(5, 0));
    EXPECT_GT(counts[6], 0);
  }
}

TEST(SymbolicPlans, ASizeThatRecursGetsExactKernels) {
  const std::unique_ptr<Backend> backend = uncached(open_device("cpu"));
  std::vector<std::unique_ptr<Executable>> executables;
  Graph graph;
  for (const int size : {5, 6, 7}) {
    graph = parse_graph(text("%x = input i32[{0}]\n%y = contract i32[] %x sum over [{0}] (i0)\nreturn %y", size));
    executables.push_back(backend->compile(graph));
  }
  const Stored input = upload(*backend, graph[0], Elements(7, Scalar::from_integer(DType::I32, 3)));
  const int64_t before = stats().kernels_compiled;
  for (int run = 1; run <= 200; ++run) {
    const Stored sum = executables.back()->run({&input, 1}, {})[0];
    ASSERT_EQ(download(*backend, graph[1].type, sum)[0].to_integer(), 21);
    ASSERT_EQ(stats().kernels_compiled - before, run < 64 ? 0 : 1);
  }
}

TEST(SymbolicPlans, MultiplyInPairsAtOddAndEvenSizesAndPackNoCache) {
  const auto source = [](int64_t n) {
    return text(R"(
      %x = input bf16[{0},24]
      %dy = input bf16[{0},40]
      %w = input bf16[40,24]
      %keys = input bf16[{0},24]
      %turned = input bf16[6,{0}]
      %wide = cast f32[6,{0}] %turned
      %sizes = abs f32[6,{0}] %wide
      %shares = cast bf16[6,{0}] %sizes
      %y = contract f32[{0},40] %x %w sum over [24] (i0,i2) (i1,i2)
      %dw = contract f32[40,24] %dy %x sum over [{0}] (i2,i0) (i2,i1)
      %scores = contract f32[40,{0}] %w %keys sum over [24] (i0,i2) (i1,i2)
      %mixed = contract f32[6,24] %shares %keys sum over [{0}] (i0,i2) (i2,i1)
      return %y %dw %scores %mixed)",
                n);
  };
  const auto counts = compilations(*open_variant("cpu/dots"), source, {41, 42, 43, 44, 47, 65, 33});
  EXPECT_EQ(Shape(counts.begin() + 3, counts.end()), Shape(4, 0));
  compilations(*open_variant("cpu/dots"), source, {9, 10, 11, 3, 30, 17, 601});
}

TEST(SymbolicPlans, AGrowingCacheGetsAPlanForEachDoublingAtMost) {
  const std::unique_ptr<Backend> backend = uncached(open_device("cpu"));
  const int64_t before = stats().plans_built;
  for (int64_t length = 8; length <= 2048; ++length) backend->compile(parse_graph(decoding(length)));
  EXPECT_LE(stats().plans_built - before, 2 + 8);
}

TEST(SymbolicPlans, SumsAreRightOnBothSidesOfTheLengthAtWhichTheyAreSplit) {
  compilations(*uncached(open_device("cpu")), decoding, {2040, 2041, 2043, 2047, 2048, 2049, 4095, 4096, 4097, 6145});
}

TEST(SymbolicPlans, TheDiskRemembersWhichSizesVaryAndWhichRecur) {
  std::error_code error;
  const std::filesystem::path folder = make_temporary_folder("tenun-test-", error);
  const auto open = [&] { return make_kernel_backend(open_device("cpu"), {.cache_folder = folder}); };
  const auto sum = [](int64_t size) {
    return parse_graph(text("%x = input i32[{0}]\n%y = contract i32[] %x sum over [{0}] (i0)\nreturn %y", size));
  };
  const auto run_often = [&](Backend& backend, int64_t size) {
    const Stored input = upload(backend, sum(size)[0], Elements(size, Scalar::from_integer(DType::I32, 1)));
    const std::unique_ptr<Executable> executable = backend.compile(sum(size));
    for (int run = 0; run < 64; ++run) executable->run({&input, 1}, {});
  };
  {
    const std::unique_ptr<Backend> first = open();
    for (const int64_t size : {40, 41, 43}) first->compile(sum(size));
    run_often(*first, 47);
  }
  const std::unique_ptr<Backend> later = open();
  const int64_t kernels = stats().kernels_compiled;
  const int64_t plans = stats().plans_built;
  later->compile(sum(50));
  later->compile(sum(53));
  EXPECT_EQ(stats().plans_built, plans + 1);
  later->compile(sum(47));
  EXPECT_EQ(stats().plans_built, plans + 2);
  EXPECT_EQ(stats().kernels_compiled, kernels);
  std::filesystem::remove_all(folder);
}

class ChangingSizesOn : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(Devices, ChangingSizesOn, testing::ValuesIn(plain_variants()), variant_name);

TEST_P(ChangingSizesOn, AreRightAsTheyGrowAndShrink) {
  for (const auto& source : {decoding, encoding}) compilations(backend(), source, {19, 20, 21, 32, 17, 18});
}

}  // namespace
}  // namespace tenun::test
