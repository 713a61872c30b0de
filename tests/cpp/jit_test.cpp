// What linking a kernel into the process needs of each system, beyond what most kernels need.

#include "device/cpu/jit.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "emit/llvm_object.h"
#include "kernel/builder.h"
#include "platform/error.h"

namespace tenun::kernel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// For the oldest processor of this kind, which lacks the instructions for rounding.
std::string plain_object(const Builder& builder) {
  const Processor host = host_processor();
  return emit_object(builder.finish(1), "entry", {host.triple, "generic", ""}, Target{});
}

template <typename T>
std::vector<T> run(const std::string& object, std::vector<T> input, size_t outputs) {
  std::vector<T> output(outputs);
  const std::array arguments = {reinterpret_cast<std::byte*>(input.data()),
                                reinterpret_cast<std::byte*>(output.data())};
  const std::shared_ptr<void> code = load_object("entry", object);
  // Little of a new thread's stack has been touched.
  std::thread(reinterpret_cast<KernelEntry*>(code.get()), arguments.data(), 0, nullptr).join();
  return output;
}

std::string rounding_object(DType dtype) {
  Builder builder(Target{});
  const int from = builder.add_array({Space::Input, dtype});
  const int to = builder.add_array({Space::Output, dtype});
  const Value x = builder.load(from, builder.index(0), 1);
  int place = 0;
  for (const Op op : {Op::Floor, Op::Ceil, Op::Trunc, Op::Round})
    builder.store(to, builder.index(place++), builder.compute(op, {x}));
  builder.store(to, builder.index(place), builder.raw(Op::Rem, x, builder.load(from, builder.index(1), 1)));
  return plain_object(builder);
}

TEST(Jit, AKernelReachesTheCLibrary) {
  EXPECT_THAT(run<float>(rounding_object(DType::F32), {-6.5, 4}, 5), testing::ElementsAre(-7, -6, -6, -6, -2.5));
  EXPECT_THAT(run<double>(rounding_object(DType::F64), {7.5, 2}, 5), testing::ElementsAre(7, 8, 7, 8, 1.5));
}

TEST(Jit, AKernelMayHaveAFrameOfManyPages) {
  constexpr int kVectors = 1200;
  constexpr int kLanes = 4;
  Builder builder(Target{});
  const int from = builder.add_array({Space::Input, DType::I32});
  const int to = builder.add_array({Space::Output, DType::I32});
  const auto place = [&](int vector) { return builder.index(int64_t{kLanes} * vector); };
  // All are alive throughout the loop, so all but a few are on the stack.
  std::vector<Value> sums(kVectors);
  for (int vector = 0; vector < kVectors; ++vector)
    sums[vector] = builder.variable(builder.load(from, place(vector), kLanes));
  builder.loop(builder.index(3), [&](Value step) {
    for (const Value sum : sums) builder.write(sum, builder.read(sum) * builder.load(from, step + builder.index(2), 1));
  });
  for (int vector = 0; vector < kVectors; ++vector) builder.store(to, place(vector), builder.read(sums[vector]));
  const std::string object = plain_object(builder);
#ifdef _WIN32
  EXPECT_THAT(object, HasSubstr("__chkstk"));
#endif

  std::vector<int32_t> numbers(size_t{kVectors} * kLanes);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::vector<int32_t> products = run(object, numbers, numbers.size());
  for (int32_t& number : numbers) number *= 2 * 3 * 4;
  EXPECT_EQ(products, numbers);
}

TEST(Jit, WhatCannotBeLinkedIsAnError) {
  std::string object = rounding_object(DType::F64);
  EXPECT_THAT([&] { load_object("other", object); }, ThrowsMessage<Error>(HasSubstr("does not define other")));
  object.replace(object.find("fmod"), 4, "exit");
  EXPECT_THAT([&] { load_object("entry", object); }, ThrowsMessage<Error>(HasSubstr("exit, which is unknown")));
  EXPECT_THAT([] { load_object("entry", "no object"); }, ThrowsMessage<Error>(HasSubstr("cannot load a kernel")));
}

}  // namespace
}  // namespace tenun::kernel
