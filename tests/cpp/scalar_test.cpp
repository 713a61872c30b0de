#include <gtest/gtest.h>

#include <cmath>

#include "graph/evaluate.h"

namespace tenun {
namespace {

using enum DType;

int64_t on_integers(Op op, DType dtype, int64_t a, int64_t b) {
  return evaluate(op, dtype, std::array{Scalar::from_integer(dtype, a), Scalar::from_integer(dtype, b)}).to_integer();
}

double on_floats(Op op, double a, double b = 0) {
  return evaluate(op, F32, std::array{Scalar::from_double(F32, a), Scalar::from_double(F32, b)}).to_double();
}

TEST(Cast, IntegersWrapAndExtend) {
  EXPECT_EQ(cast(Scalar::from_integer(I32, 200), I8).to_integer(), -56);
  EXPECT_EQ(cast(Scalar::from_integer(I8, -1), U16).to_integer(), 65535);
  EXPECT_EQ(cast(Scalar::from_integer(U8, 255), I64).to_integer(), 255);
  EXPECT_EQ(cast(Scalar::from_integer(I32, 256), Bool).to_integer(), 1);
  EXPECT_EQ(cast(Scalar::highest(U64), F32).to_double(), 0x1p64);
}

TEST(Cast, FloatsLoseTheirFractionOrGiveTheLeastValue) {
  EXPECT_EQ(Scalar::from_double(I32, -2.9).to_integer(), -2);
  EXPECT_EQ(Scalar::from_double(U8, -1).to_integer(), 255);
  EXPECT_EQ(Scalar::from_double(U32, 4e9).to_integer(), 4'000'000'000);
  EXPECT_EQ(Scalar::from_double(U64, 0x1.8p63).bits, uint64_t{3} << 62);
  EXPECT_EQ(Scalar::from_double(I32, 3e9), Scalar::lowest(I32));
  EXPECT_EQ(Scalar::from_double(I64, NAN), Scalar::lowest(I64));
  EXPECT_EQ(Scalar::from_double(Bool, NAN).to_integer(), 1);
  EXPECT_EQ(Scalar::from_double(Bool, -0.0).to_integer(), 0);
}

TEST(Cast, HalfTypesRoundToTheEvenNeighbour) {
  EXPECT_EQ(Scalar::from_double(F16, 1 + 0x1p-11).bits, 0x3c00U);
  EXPECT_EQ(Scalar::from_double(F16, 1 + 0x3p-11).bits, 0x3c02U);
  EXPECT_EQ(Scalar::from_double(F16, 0x1p-25).bits, 0U);
  EXPECT_EQ(Scalar::from_double(F16, -0x3p-25).bits, 0x8002U);
  EXPECT_EQ(Scalar::from_double(F16, 65519).bits, 0x7bffU);
  EXPECT_EQ(Scalar::from_double(F16, 65520).bits, 0x7c00U);
  EXPECT_EQ(Scalar::from_double(BF16, 1 + 0x1p-8).bits, 0x3f80U);
  EXPECT_EQ(Scalar::from_double(BF16, 1 + 0x3p-8).bits, 0x3f82U);
}

TEST(Cast, EveryHalfValueSurvivesF32) {
  for (const DType dtype : {F16, BF16}) {
    for (uint64_t bits = 0; bits < 1 << 16; ++bits) {
      const Scalar half{dtype, bits};
      const Scalar back = cast(cast(half, F32), dtype);
      ASSERT_TRUE(std::isnan(half.to_double()) ? std::isnan(back.to_double()) : back == half) << bits;
    }
  }
}

TEST(Evaluate, IntegerDivisionTruncatesAndNeverTraps) {
  EXPECT_EQ(on_integers(Op::Div, I32, -7, 2), -3);
  EXPECT_EQ(on_integers(Op::Rem, I32, -7, 2), -1);
  EXPECT_EQ(on_integers(Op::Div, I32, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::Rem, U8, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::Div, I64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(on_integers(Op::Rem, I64, INT64_MIN, -1), 0);
  EXPECT_EQ(on_integers(Op::Div, U64, -1, 2), INT64_MAX);
}

TEST(Evaluate, LongAndNegativeShiftsLoseEveryBit) {
  EXPECT_EQ(on_integers(Op::Shl, I8, 1, 7), -128);
  EXPECT_EQ(on_integers(Op::Shl, I8, 1, 8), 0);
  EXPECT_EQ(on_integers(Op::Shl, I64, 1, -1), 0);
  EXPECT_EQ(on_integers(Op::Shr, I16, -5, 16), -1);
  EXPECT_EQ(on_integers(Op::Shr, U16, 65535, 16), 0);
}

TEST(Evaluate, ExtremesKeepNanAndTheFirstOfATie) {
  for (const Op op : {Op::Max, Op::Min}) {
    EXPECT_TRUE(std::isnan(on_floats(op, NAN, 1)));
    EXPECT_TRUE(std::isnan(on_floats(op, 1, NAN)));
    EXPECT_TRUE(std::signbit(on_floats(op, -0.0, 0.0)));
    EXPECT_FALSE(std::signbit(on_floats(op, 0.0, -0.0)));
  }
}

TEST(Evaluate, RoundGoesToTheEvenNeighbour) {
  EXPECT_EQ(on_floats(Op::Round, 2.5), 2);
  EXPECT_EQ(on_floats(Op::Round, -3.5), -4);
}

TEST(Evaluate, RandomGivesThreefrysKnownAnswers) {
  const auto threefry = [](uint64_t key, uint64_t counter) {
    return evaluate(Op::Random, U64, std::array{Scalar{U64, key}, Scalar{U64, counter}}).bits;
  };
  EXPECT_EQ(threefry(0, 0), 0x99ba4efe'6b200159U);
  EXPECT_EQ(threefry(UINT64_MAX, UINT64_MAX), 0xbb002be7'1cb996fcU);
  EXPECT_EQ(threefry(0x03707344'13198a2e, 0x85a308d3'243f6a88), 0x483df7a0'c4923a9cU);
}

TEST(Evaluate, IsAccurateForLargeArguments) {
  const auto of = [](Op op, auto... numbers) {
    return evaluate(op, F64, std::array{Scalar::from_double(F64, numbers)...}).to_double();
  };
  EXPECT_DOUBLE_EQ(of(Op::Sin, 1e22), -0.8522008497671888);
  EXPECT_DOUBLE_EQ(of(Op::Cos, 1e22), 0.523214785395139);
  EXPECT_DOUBLE_EQ(of(Op::Pow, 1 + 0x1p-20, 1e8), 2.6153484867328544e+41);
}

}  // namespace
}  // namespace tenun
