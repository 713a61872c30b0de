#include "interpreter/interpreter.h"

#include <gmock/gmock.h>

#include <numeric>

#include "agreement.h"
#include "backend/kernel/kernel_backend.h"
#include "kernel/builder.h"
#include "platform/error.h"
#include "random_graph.h"

namespace tenun::test {
namespace {

using kernel::Fragment;
using kernel::Space;
using kernel::Value;
using testing::AllOf;
using testing::HasSubstr;

/// A kernel over an input that holds 0, 1, 2, ..., an output and Shared arrays.
class Interpreted : public testing::Test {
 protected:
  static constexpr int64_t kElements = 512;
  static constexpr int64_t kThreads = 16;

  std::vector<float> run(int64_t tasks = 1, int64_t threads = kThreads) {
    const std::unique_ptr<Device> device = make_interpreter_device(target);
    std::vector<float> elements(kElements);
    std::iota(elements.begin(), elements.end(), 0);
    const std::shared_ptr<Buffer> buffer = device->memory().allocate(2 * 4 * kElements);
    device->memory().upload({buffer.get()}, std::as_bytes(std::span(elements)));
    const std::unique_ptr<Program> program = device->load(b.finish(tasks, threads), "tried", "");
    const std::array views = {BufferView{buffer.get(), input_offset}, BufferView{buffer.get(), 4 * kElements}};
    device->record(std::array<const Program*, 1>{program.get()})->launch(views);
    device->memory().download(std::as_writable_bytes(std::span(elements)), views[1]);
    return elements;
  }

  std::string fault(int64_t tasks = 1, int64_t threads = kThreads) {
    try {
      run(tasks, threads);
    } catch (const InternalError& error) {
      return error.what();
    }
    return "no fault";
  }

  Value as_float(Value value) { return b.cast(value, DType::F32); }

  void fill_halves() {
    b.loop(b.index(kElements / kThreads), [&](Value step) {
      const Value at = step * b.index(kThreads) + thread;
      b.store(halves, at, b.cast(b.load(in, at, 1), DType::F16));
    });
    b.barrier();
  }

  Target target{
      .group_threads = 32, .shared_bytes = 4096, .subgroup_threads = 8, .matmul_instructions = {half_mma(DType::F16)}};
  size_t input_offset = 0;
  kernel::Builder b{target, DType::I32};
  const int in = b.add_array({Space::Input});
  const int out = b.add_array({Space::Output});
  const int shared = b.add_array({Space::Shared, DType::F32, kElements});
  const int halves = b.add_array({Space::Shared, DType::F16, kElements});
  const Value thread = b.thread();
  const Value zero = b.index(0);
  const Value one = b.index(1);
  const Value own = b.load(in, thread, 1);
};

TEST_F(Interpreted, ThreadsPassValuesThroughSharedArraysAndExchanges) {
  b.store(shared, thread, own + as_float(b.task() * b.index(100)));
  b.barrier();
  const Value mirrored = b.load(shared, b.index(kThreads - 1) - thread, 1);
  b.store(out, b.task() * b.index(kThreads) + thread, b.exchange(mirrored, 4));
  const std::vector<float> result = run(2);
  for (int at = 0; at < 2 * kThreads; ++at) EXPECT_EQ(result[at], at / kThreads * 100 + 15 - ((at % kThreads) ^ 4));
}

TEST_F(Interpreted, ThreadsTakeTheirOwnWaysThroughLoopsAndBranches) {
  const Value sum = b.variable(zero);
  b.loop(thread - b.index(2),
         [&](Value step) { b.when(equal((step + thread) & one, zero), [&] { b.write(sum, b.read(sum) + step); }); });
  b.store(out, thread, as_float(b.read(sum)));
  const std::vector<float> result = run();
  for (int at = 0; at < kThreads; ++at) {
    int expected = 0;
    for (int step = at % 2; step < at - 2; step += 2) expected += step;
    EXPECT_EQ(result[at], expected);
  }
}

TEST_F(Interpreted, SubgroupsMultiplyTiles) {
  fill_halves();
  const Value subgroup = thread >> 3;
  const Value left = b.load_fragment(halves, subgroup * b.index(16), 32, half_mma(DType::F16), Fragment::Left);
  const Value right = b.load_fragment(halves, zero, 16, half_mma(DType::F16), Fragment::RightTransposed);
  const Value sums = b.variable(b.zero_fragment(half_mma(DType::F16)));
  b.loop(b.index(2), [&](Value /*step*/) { b.write(sums, b.fragment_fma(left, right, b.read(sums))); });
  b.store_fragment(shared, subgroup * b.index(256), 16, b.read(sums));
  b.barrier();
  b.loop(b.index(8), [&](Value step) {
    const Value at = (step * b.index(kThreads) + thread) * b.index(4);
    b.store(out, at, b.load(shared, at, 4));
  });
  const std::vector<float> result = run();
  for (int at = 0; at < kElements; ++at) {
    int expected = 0;
    for (int k = 0; k < 16; ++k) expected += 2 * (at / 256 * 16 + at % 256 / 16 * 32 + k) * (at % 16 * 16 + k);
    ASSERT_EQ(result[at], expected) << at;
  }
}

TEST_F(Interpreted, WhatAMaskExcludesIsNotTouched) {
  b.store(out, thread, b.load(in, thread - b.index(3), 1, thread >= b.index(3)));
  b.store(out, thread + b.index(kElements - 1), own, thread < one);
  const std::vector<float> result = run();
  EXPECT_EQ(result[2], 0);
  EXPECT_EQ(result[5], 2);
}

TEST_F(Interpreted, FindsAStorePastTheBuffer) {
  b.store(out, thread + b.index(kElements - kThreads + 1), own);
  EXPECT_THAT(fault(), AllOf(HasSubstr("kernel tried"), HasSubstr("'store @1["), HasSubstr("element 512 of 512")));
}

TEST_F(Interpreted, FindsALoadBeforeTheArgument) {
  input_offset = 16;
  b.store(out, thread, b.load(in, thread - one, 1));
  EXPECT_THAT(fault(), HasSubstr("out of range, at element -1"));
}

TEST_F(Interpreted, FindsAStorePastASharedArray) {
  b.store(shared, thread + b.index(kElements - 1), own);
  EXPECT_THAT(fault(), HasSubstr("out of range"));
}

TEST_F(Interpreted, FindsAnOutputThatOverlapsAnInput) {
  b.store(out, thread, b.load(in, thread + b.index(kElements), 1));
  EXPECT_THAT(fault(), HasSubstr("@1 overlaps @0"));
}

TEST_F(Interpreted, FindsAMissingBarrierBeforeALoad) {
  b.store(shared, thread, own);
  b.store(out, thread, b.load(shared, thread ^ one, 1));
  EXPECT_THAT(fault(), HasSubstr("race in thread 0 for element 1, with a store by thread 1"));
}

TEST_F(Interpreted, FindsAMissingBarrierBeforeAStore) {
  b.store(shared, thread, own);
  b.barrier();
  b.store(shared, thread, b.load(shared, zero, 1), equal(thread, zero));
  EXPECT_THAT(fault(), HasSubstr("with a load by several threads"));
}

TEST_F(Interpreted, FindsAMissingBarrierAfterATile) {
  b.when(thread < b.index(8), [&] { b.store_fragment(shared, zero, 16, b.zero_fragment(half_mma(DType::F16))); });
  b.store(out, thread, b.load(shared, thread, 1));
  EXPECT_THAT(fault(), HasSubstr("with a store by subgroup 0"));
}

TEST_F(Interpreted, FindsThreadsThatStoreToOneElement) {
  b.store(out, thread >> 1, own);
  EXPECT_THAT(fault(), HasSubstr("race in thread 1 for element 0, with a store by thread 0"));
}

TEST_F(Interpreted, ABarrierDoesNotPublishStoresToAnOutput) {
  b.store(out, thread, own);
  b.barrier();
  b.store(shared, thread, b.load(out, thread ^ one, 1));
  EXPECT_THAT(fault(), HasSubstr("with a store by thread 1"));
}

TEST_F(Interpreted, FindsTasksThatStoreToOneElement) {
  b.store(out, thread, own);
  EXPECT_THAT(fault(2), AllOf(HasSubstr("in task 1"), HasSubstr("with a store by another task")));
}

TEST_F(Interpreted, FindsATaskThatStoresWhatAnotherLoads) {
  b.store(out, thread, b.load(out, thread, 1), equal(b.task(), one));
  EXPECT_THAT(fault(2), HasSubstr("with a load by another task"));
}

TEST_F(Interpreted, FindsASharedElementThatOnlyAnEarlierTaskWrote) {
  b.store(shared, thread, own, equal(b.task(), zero));
  b.store(out, b.task() * b.index(kThreads) + thread, b.load(shared, thread, 1));
  EXPECT_THAT(fault(2), AllOf(HasSubstr("in task 1"), HasSubstr("never written")));
}

TEST_F(Interpreted, FindsABarrierThatSomeThreadsMiss) {
  b.loop(one + (thread >> 3), [&](Value /*step*/) { b.barrier(); });
  EXPECT_THAT(fault(), HasSubstr("'barrier' is not reached by all threads together"));
}

TEST_F(Interpreted, FindsAnExchangeThatPartOfASubgroupMisses) {
  b.when(thread < b.index(12), [&] { b.store(out, thread, b.exchange(own, 1)); });
  EXPECT_THAT(fault(), HasSubstr("all threads of a subgroup"));
  EXPECT_EQ(fault(1, 8), "no fault");
}

TEST_F(Interpreted, FindsAnExchangeBetweenSubgroups) {
  b.store(out, thread, b.exchange(own, 8));
  EXPECT_THAT(fault(), HasSubstr("outside its subgroup"));
}

TEST_F(Interpreted, FindsATileThatPartOfASubgroupMisses) {
  b.when(thread < b.index(4), [&] { b.store_fragment(shared, zero, 16, b.zero_fragment(half_mma(DType::F16))); });
  EXPECT_THAT(fault(), HasSubstr("all threads of a subgroup"));
}

TEST_F(Interpreted, FindsATileAtUnequalOffsets) {
  b.store_fragment(shared, thread * b.index(8), 16, b.zero_fragment(half_mma(DType::F16)));
  EXPECT_THAT(fault(), HasSubstr("unequal offsets"));
}

TEST_F(Interpreted, FindsATileAtAMisalignedOffset) {
  b.store_fragment(shared, b.index(2), 16, b.zero_fragment(half_mma(DType::F16)));
  EXPECT_THAT(fault(), HasSubstr("misaligned, at element 2"));
}

TEST_F(Interpreted, FindsATileWithAMisalignedStride) {
  b.store_fragment(shared, zero, 18, b.zero_fragment(half_mma(DType::F16)));
  EXPECT_THAT(fault(), HasSubstr("misaligned stride"));
}

TEST_F(Interpreted, FindsMisalignedVectors) {
  b.store(out, thread * b.index(4), b.load(in, thread * b.index(6), 4));
  EXPECT_THAT(fault(), HasSubstr("misaligned, at element 6"));
  input_offset = 8;
  EXPECT_THAT(fault(), HasSubstr("misaligned, at element 0 of an array that begins at byte 8"));
}

TEST_F(Interpreted, FindsAVectorMaskAtAScalarOffset) {
  b.store(out, thread * b.index(4), b.splat(own, 4), b.lane_numbers({DType::I32, 4}) < thread);
  EXPECT_THAT(fault(), HasSubstr("vector mask"));
}

TEST_F(Interpreted, FindsADivisionByZero) {
  b.store(out, thread, as_float(b.raw(Op::Div, one, thread)));
  EXPECT_THAT(fault(), HasSubstr("undefined for 1 and 0"));
}

TEST_F(Interpreted, FindsADivisionThatOverflows) {
  b.store(out, thread, as_float(b.raw(Op::Rem, b.index(INT32_MIN), ~thread)));
  EXPECT_THAT(fault(), HasSubstr("undefined for -2147483648 and -1"));
}

TEST_F(Interpreted, FindsAShiftByTheWidth) {
  b.store(out, thread, as_float(b.raw(Op::Shl, one, thread + b.index(17))));
  EXPECT_THAT(fault(), HasSubstr("undefined for 1 and 32"));
}

TEST_F(Interpreted, FindsACastOutOfRange) {
  b.store(out, thread, as_float(b.raw(Op::Cast, std::array{own * literal(own, 16)}, DType::I8)));
  EXPECT_THAT(fault(), HasSubstr("undefined for 128"));
}

TEST_F(Interpreted, FindsARawMaximumOfFloats) {
  b.store(out, thread, b.raw(Op::Max, own, -own));
  EXPECT_THAT(fault(), HasSubstr("undefined for these types"));
}

TEST_F(Interpreted, CountsTheIterationsOfAllOfAThreadsLoops) {
  b.loop(b.index(3), [&](Value /*outer*/) { b.loop(thread, [&](Value /*inner*/) { b.store(shared, thread, own); }); });
  target.max_iterations = 3 + 3 * 15;
  EXPECT_EQ(fault(2), "no fault");
  --target.max_iterations;
  EXPECT_THAT(fault(), HasSubstr("takes thread 15 past the target's 47 iterations"));
}

TEST_F(Interpreted, HoldsAKernelToTheTargetsLimits) {
  fill_halves();
  b.store_fragment(shared, (thread >> 3) * b.index(256), 16, b.zero_fragment(half_mma(DType::F16)));
  EXPECT_EQ(fault(), "no fault");
  target.matmul_instructions.clear();
  EXPECT_THAT(fault(), HasSubstr("a matrix unit that the target lacks"));
  target.has_narrow_types = false;
  EXPECT_THAT(fault(), HasSubstr("needs f16"));
  target.shared_bytes = 3000;
  EXPECT_THAT(fault(), HasSubstr("needs 3072 shared bytes"));
  target.max_arguments = 1;
  EXPECT_THAT(fault(), HasSubstr("needs 2 arguments"));
  EXPECT_THAT(fault(1, 40), HasSubstr("needs 40 threads"));
}

TEST(Interpreter, RunsTheSchedulesOfProcessorsAsTheReferenceDoes) {
  const std::unique_ptr<Backend> backend =
      make_kernel_backend(make_interpreter_device({.has_fma = true, .threads = 4}));
  for (uint64_t seed = 0; seed < 100; ++seed) EXPECT_EQ(find_fault(*backend, random_graph(seed)), std::nullopt) << seed;
}

}  // namespace
}  // namespace tenun::test
