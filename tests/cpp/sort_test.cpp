// Each algorithm of `expand_sorts` gives the order that the reference device does.

#include <gtest/gtest.h>

#include "agreement.h"
#include "backend/kernel/kernel_backend.h"
#include "device/driver.h"
#include "device_matrix.h"
#include "execute/stats.h"
#include "graph/parse.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

struct Problem {
  DType dtype = DType::F32;
  int64_t rows = 1;
  int64_t length = 1;
  int64_t count = 1;
  bool descending = false;
  bool has_first_ranks = false;
};

/// Inputs have few values, so they are spread by a hash that leaves some ties.
std::string source_of(const Problem& problem) {
  const auto [dtype, rows, length, count, descending, has_first_ranks] = problem;
  const std::string firsts = text(R"(%drawn = input i64[{0},1]
    %step = constant i64[] {1}
    %first = mul i64[{0},1] %drawn %step)",
                                  rows, length / 8);
  return text(R"(
    %few = input i64[{1},{2}]
    %place = iota i64[{1},{2}]
    %factor = constant i64[] 2654435761
    %modulus = constant i64[] 1009
    %scaled = mul i64[{1},{2}] %place %factor
    %hash = rem i64[{1},{2}] %scaled %modulus
    %mixed = mul i64[{1},{2}] %few %hash
    %x = cast {0}[{1},{2}] %mixed
    {5}
    %order = sort i32[{1},{3}] %x %first descending {4} any
    return %order)",
              dtype, rows, length, count, descending ? 1 : 0, has_first_ranks ? firsts : "%first = constant i64[] 0");
}

std::unique_ptr<Backend> cpu_with_threads(int64_t threads) {
  std::unique_ptr<Device> device = open_device("cpu");
  Target target = device->target();
  target.threads = threads;
  return make_kernel_backend(std::move(device), {.target = target, .cache_folder = std::nullopt});
}

class SortsOn : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(Devices, SortsOn, testing::ValuesIn(plain_variants()), variant_name);

TEST_P(SortsOn, AreStableByEachAlgorithm) {
  for (const Problem& problem : std::vector<Problem>{
           {.dtype = DType::BF16, .rows = 3, .length = 20, .count = 20},
           {.rows = 2, .length = 301, .count = 301, .descending = true},
           {.dtype = DType::I64, .rows = 2, .length = 200, .count = 3, .has_first_ranks = true},
           {.rows = 2, .length = 1001, .count = 3, .descending = true},
           {.dtype = DType::Bool, .length = 4500, .count = 4400, .descending = true},
       }) {
    expect_agreement(backend(), source_of(problem));
  }
}

TEST_P(SortsOn, OrderAndSelectByDigits) {
  for (const Problem& problem : std::vector<Problem>{
           {.dtype = DType::I8, .rows = 3, .length = 515, .count = 515, .descending = true},
           {.dtype = DType::F16, .rows = 2, .length = 2100, .count = 2000},
           {.length = 33'001, .count = 33'001, .descending = true},
           {.dtype = DType::U8, .rows = 5, .length = 600, .count = 1, .descending = true, .has_first_ranks = true},
           {.rows = 2, .length = 33'001, .count = 1, .has_first_ranks = true},
       }) {
    expect_agreement(backend(), source_of(problem));
  }
}

TEST(Sorts, SelectAnyRanksOfAnyTypeOnACpu) {
  const std::unique_ptr<Backend> backend = cpu_with_threads(2);
  for (const DType dtype : {DType::I8, DType::U32, DType::U64, DType::F16, DType::F64})
    expect_agreement(*backend, source_of({dtype, 5, 3001, 40, size_of(dtype) == 8, true}));
}

TEST(Sorts, MergeTheSharesOfManyThreads) {
  expect_agreement(*cpu_with_threads(4), source_of({.length = 65'543, .count = 65'000}));
}

TEST(Sorts, CountTheRanksOfFewKeysOnACpu) {
  for (const DType dtype : {DType::F32, DType::I64})
    expect_agreement(*cpu_with_threads(2), source_of({dtype, 9, 77, 77}));
}

TEST(Histograms, AreCountedByEachThreadApart) {
  expect_agreement(*cpu_with_threads(3), R"(
    %base = input i64[7]
    %bins = input i64[180001]
    %terms = input i64[180001]
    %sums = scatter i64[7] %base %bins %terms axis 0 sum
    %least = scatter i64[7] %base %bins %terms axis 0 min
    return %sums %least)");
}

TEST(Scatters, GiveEachRowToOneThreadAndKeepTheOrder) {
  expect_agreement(*cpu_with_threads(3), R"(
    %base = input i32[700,19]
    %values = input i32[9600,19]
    %few = input i64[9600]
    %place = iota i64[9600]
    %modulus = constant i64[] 710
    %spread = rem i64[9600] %place %modulus
    %rows = add i64[9600] %spread %few
    %places = view i64[9600,19] %rows strides [1,0] offset 0
    %sums = scatter i32[700,19] %base %places %values axis 0 sum
    %last = scatter i32[700,19] %base %places %values axis 0 assign
    return %sums %last)");
}

TEST(Scatters, CombineRunsOfOneRow) {
  // Runs cross blocks, start out of range, and give way to single steps. The wide row has several strips.
  for (const int width : {5, 64, 421}) {
    expect_agreement(*cpu_with_threads(3), text(R"(
      %base = input i32[300,{0}]
      %values = input i32[6203,{0}]
      %place = iota i64[6203]
      %length = constant i64[] 13
      %modulus = constant i64[] 310
      %turn = constant i64[] 4000
      %run = div i64[6203] %place %length
      %early = lt bool[6203] %place %turn
      %spread = select i64[6203] %early %run %place
      %wrapped = rem i64[6203] %spread %modulus
      %rows = sub i64[6203] %wrapped %length
      %places = view i64[6203,{0}] %rows strides [1,0] offset 0
      %sums = scatter i32[300,{0}] %base %places %values axis 0 sum
      %most = scatter i32[300,{0}] %base %places %values axis 0 max
      return %sums %most)",
                                                width));
  }
}

TEST(Sorts, CompileNothingForFurtherLengthsOnACpu) {
  const std::unique_ptr<Backend> backend = cpu_with_threads(2);
  for (const DType dtype : {DType::F32, DType::Bool}) {
    int64_t compiled = 0;
    for (const int64_t length : {4300, 4301, 4307, 4312, 4500, 6200}) {
      if (length == 4312) compiled = stats().kernels_compiled;
      const Graph graph = parse_graph(source_of({.dtype = dtype, .length = length, .count = length - 7}));
      EXPECT_EQ(find_fault(*backend, graph), std::nullopt) << "at length " << length;
    }
    EXPECT_EQ(stats().kernels_compiled, compiled) << to_text(dtype);
  }
}

}  // namespace
}  // namespace tenun::test
