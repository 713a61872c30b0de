#include "emit/llvm_ptx.h"
#include "fixture.h"

namespace tenun::cuda {
namespace {

using kernel::Fragment;
using kernel::Space;
using kernel::Value;
using testing::HasSubstr;
using testing::Not;

class Ptx : public OnTheDouble, public testing::WithParamInterface<DType> {
 protected:
  static constexpr int kThreads = 64;

  Target target{.has_fma = true, .group_threads = 256, .subgroup_threads = 32, .has_async_copies = true};
  kernel::Builder b{target, GetParam()};
  const int in = b.add_array({Space::Input});
  const int out = b.add_array({Space::Output});
  const Value thread = b.thread();

  void multiply_fragments(const MatmulInstruction& unit) {
    const DType dtype = unit.left;
    constexpr int kStride = 24;
    constexpr int kFactor = 16 * kStride;
    const int factors = b.add_array({Space::Shared, dtype, 2 * kFactor});
    const int results = b.add_array({Space::Shared, DType::F32, 4 * 256});
    b.loop(b.index(2 * kFactor / 32), [&](Value step) {
      const Value at = step * b.index(32) + thread;
      b.store(factors, at, b.cast(b.load(in, at, 1), dtype));
    });
    b.barrier();
    for (int form = 0; form < 4; ++form) {
      const Value left = b.load_fragment(factors, b.index(0), kStride, unit,
                                         form / 2 == 0 ? Fragment::Left : Fragment::LeftTransposed);
      const Value right = b.load_fragment(factors, b.index(kFactor), kStride, unit,
                                          form % 2 == 0 ? Fragment::Right : Fragment::RightTransposed);
      const Value sums = b.variable(b.zero_fragment(unit));
      b.loop(b.index(3), [&](Value /*step*/) { b.write(sums, b.fragment_fma(left, right, b.read(sums))); });
      b.store_fragment(results, b.index(256 * form), 16, b.read(sums));
    }
    b.barrier();
    b.loop(b.index(8), [&](Value step) {
      const Value at = (step * b.index(32) + thread) * b.index(4);
      b.store(out, at, b.load(results, at, 4));
    });

    Floats input(2 * kFactor);
    for (int at = 0; at < 2 * kFactor; ++at) input[at] = at * at % 31 - 15;
    const auto element = [&](int first, bool transposed, int row, int column) {
      return input[first + (transposed ? column * kStride + row : row * kStride + column)];
    };
    Floats expected(4 * 256);
    for (int at = 0; at < 4 * 256; ++at) {
      for (int step = 0; step < unit.k; ++step) {
        expected[at] +=
            3 * element(0, at / 512 == 1, at / 16 % 16, step) * element(kFactor, at / 256 % 2 == 1, step, at % 16);
      }
    }
    EXPECT_EQ(run(b.finish(1, 32), input, expected.size()), expected);
  }
};

INSTANTIATE_TEST_SUITE_P(Indices, Ptx, testing::Values(DType::I32, DType::I64),
                         [](const auto& info) { return std::string(to_text(info.param)); });

TEST_P(Ptx, ThreadsPassValuesThroughSharedArraysAndExchanges) {
  const int shared = b.add_array({Space::Shared, DType::F32, kThreads});
  const Value own = b.task() * b.index(kThreads) + thread;
  b.store(shared, thread, b.load(in, own, 1));
  b.barrier();
  b.store(out, own, b.exchange(b.load(shared, b.index(kThreads - 1) - thread, 1), 17));
  const Floats result = run(b.finish(2, kThreads), counting(2 * kThreads), 2 * kThreads);
  for (int at = 0; at < 2 * kThreads; ++at) EXPECT_EQ(result[at], at ^ (kThreads - 1) ^ 17);
}

TEST_P(Ptx, WhatAMaskExcludesIsNotTouched) {
  const Value at = thread * b.index(4);
  const Value lanes = b.lane_numbers({GetParam(), 4}) + at;
  const Value gathered = b.load(in, b.index(7) - lanes, 4, lanes < b.index(6));
  b.store(out, at, b.load(in, at, 4, thread < b.index(1)) + gathered, thread < b.index(2));
  b.store(out, b.index(10) - lanes, gathered, lanes < b.index(3));
  EXPECT_THAT(run(b.finish(1, kThreads), counting(8, 1), 11), testing::ElementsAre(9, 9, 9, 9, 4, 3, 0, 0, 6, 7, 8));
}

TEST_P(Ptx, AnOffsetMayHaveNegativeTerms) {
  const Value below = thread - b.index(kThreads);
  b.store(out, thread,
          b.load(in, (b.index(2) - thread) + b.index(kThreads), 1) + b.load(in, below + b.index(kThreads), 1));
  EXPECT_THAT(run(b.finish(1, kThreads), counting(2 * kThreads), kThreads), testing::Each(kThreads + 2));
}

TEST_P(Ptx, CopiesLandWhenTheyAreAwaitedWithZerosForWhatIsMasked) {
  const int shared = b.add_array({Space::Shared, DType::F32, 8 * kThreads});
  const Value at = thread * b.index(8);
  for (const int lanes : {1, 2, 4}) {
    b.copy_async(shared, at + b.index(lanes), b.load(in, at + b.index(lanes), lanes, thread < b.index(1)));
    b.await_copies(3);
  }
  b.copy_async(shared, at, b.load(in, b.index(7), 1));
  b.await_copies(0);
  for (const int half : {0, 4})
    b.store(out, at + b.index(half), b.load(shared, at + b.index(half), 4), thread < b.index(2));
  const kernel::Kernel kernel = b.finish(1, kThreads);
  EXPECT_THAT(run(kernel, counting(8), 16), testing::ElementsAre(7, 1, 2, 3, 4, 5, 6, 7, 7, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_THAT(emit_ptx(kernel, "k", ptx_processor(80), target, {}), Not(HasSubstr("ld.global")));
}

TEST_P(Ptx, MultipliesFragmentsOfFloat16) { multiply_fragments(half_mma(DType::F16)); }
TEST_P(Ptx, MultipliesFragmentsOnTuring) {
  control().capability = 75;
  multiply_fragments(half_mma(DType::F16));
}
TEST_P(Ptx, MultipliesFragmentsOfBfloat16) { multiply_fragments(half_mma(DType::BF16)); }
TEST_P(Ptx, MultipliesFragmentsOfTf32) { multiply_fragments(kTf32Mma); }

TEST_P(Ptx, MovesWholeVectorsAndRoundsAsIeeeDoes) {
  const Value at = thread * b.index(8);
  const Value x = b.load(in, at, 4);
  const Value y = b.load(in, at + b.index(4), 4, thread < b.index(9));
  b.store(out, at, b.compute(Op::Sqrt, {x / y}) * x + y);
  const std::string ptx = emit_ptx(b.finish(1, kThreads), "k", ptx_processor(75), target, {});
  for (const char* part : {".reqntid 64", "ld.global.nc.v4", "+16]", "st.global.v4", "div.rn.f32", "sqrt.rn.f32"}) {
    EXPECT_THAT(ptx, HasSubstr(part));
  }
  for (const char* part : {"ftz", "fma", "selp", "cvta"}) EXPECT_THAT(ptx, Not(HasSubstr(part)));
}

TEST(PtxProcessor, IsTheNewestThatTheGpuAndLlvmKnow) {
  EXPECT_EQ(ptx_processor(61).name, "sm_60");
  EXPECT_EQ(ptx_processor(87).name, "sm_86");
  EXPECT_EQ(ptx_processor(90).name, "sm_90");
  EXPECT_EQ(ptx_processor(150).name, llvm_version().starts_with("LLVM 19") ? "sm_90" : "sm_120");
}

}  // namespace
}  // namespace tenun::cuda
