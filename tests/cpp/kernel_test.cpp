#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "emit/llvm_object.h"
#include "kernel/builder.h"
#include "platform/error.h"

namespace tenun::kernel {
namespace {

Kernel scaling_kernel() {
  Builder builder(Target{});
  const int from = builder.add_array({Space::Input, DType::F32});
  const int to = builder.add_array({Space::Output, DType::F32});
  builder.loop(builder.index(8), [&](Value step) {
    const Value offset = builder.task() * (builder.index(2) * builder.index(4)) + step;
    const Value element = builder.load(from, offset, 1);
    std::ignore = -element;
    builder.store(to, offset + builder.index(0), element * builder.load(from, offset, 1));
  });
  return builder.finish(3);
}

TEST(Builder, FoldsSharesHoistsAndDrops) {
  EXPECT_EQ(to_text(scaling_kernel()), R"(kernel of 3 tasks of 1 threads, i64
@0 = input f32
@1 = output f32
%0 = constant i64 8 (0x8)
%1 = task i64
%2 = mul i64 %1 %0
%3 = loop i64 %0
  %4 = add i64 %2 %3
  %5 = load f32 @0[%4]
  %6 = mul f32 %5 %5
  store @1[%4] %6
end
)");
}

/// Ends the process with status 0 if LLVM's failure is an error, after which it still compiles.
[[noreturn]] void compile_what_the_processor_lacks() {
  const Target target{.vector_bytes = 64, .matmul_instructions = {bfloat16_dot(16)}};
  Builder builder(target);
  const int from = builder.add_array({Space::Input, DType::BF16});
  const int to = builder.add_array({Space::Output, DType::F32});
  const Value start = builder.index(0);
  const Value sums = builder.constant({DType::F32, 0}, 16);
  builder.store(to, start, builder.dot(builder.load(from, start, 2), builder.load(from, start, 32), sums));
  const Processor plain{host_processor().triple, "generic", ""};
  try {
    emit_object(builder.finish(1), "dot", plain, target);
  } catch (const DeviceError& error) {
    std::cerr << error.what();
    std::_Exit(emit_object(scaling_kernel(), "scale", plain, {}).empty() ? 1 : 0);
  }
  std::_Exit(1);
}

TEST(Kernel, ThatLlvmCannotCompileIsAnError) {
  // What LLVM leaves behind would count as a leak in this process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_what_the_processor_lacks(), testing::ExitedWithCode(0), "LLVM cannot compile a kernel");
}

TEST(Kernel, VerificationRefusesEachKindOfFault) {
  const auto spoiled = [](const auto& spoil) {
    Kernel kernel = scaling_kernel();
    spoil(kernel.body);
    return kernel;
  };
  EXPECT_NO_THROW(verify(scaling_kernel()));
  EXPECT_THROW(verify(spoiled([](auto& body) { body.pop_back(); })), InternalError);
  EXPECT_THROW(verify(spoiled([](auto& body) { std::swap(body[7], body[8]); })), InternalError);
  EXPECT_THROW(verify(spoiled([](auto& body) { body[7].immediate = 0; })), InternalError);
  EXPECT_THROW(verify(spoiled([](auto& body) { body[6].type.lanes = 4; })), InternalError);
  EXPECT_THROW(verify(spoiled([](auto& body) { body[5].operands[0] = 6; })), InternalError);
}

}  // namespace
}  // namespace tenun::kernel
