#include <gtest/gtest.h>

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
