#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "device_matrix.h"
#include "device_runner.h"
#include "dice.h"
#include "execute/stats.h"
#include "graph/parse.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

#ifdef __MINGW32__
using Wide = double;  // Its functions of `long double` are less accurate than those under test.
#else
using Wide = long double;
#endif

struct Function {
  Op op;
  Wide (*truth)(Wide x, Wide y);
  double max_ulps;
};

constexpr std::array kFunctions = {
    Function{Op::Exp, [](Wide x, Wide) { return std::exp(x); }, 1.5},
    Function{Op::Expm1, [](Wide x, Wide) { return std::expm1(x); }, 2.5},
    Function{Op::Log, [](Wide x, Wide) { return std::log(x); }, 1.5},
    Function{Op::Log1p, [](Wide x, Wide) { return std::log1p(x); }, 2},
    Function{Op::Sin, [](Wide x, Wide) { return std::sin(x); }, 3},
    Function{Op::Cos, [](Wide x, Wide) { return std::cos(x); }, 3},
    Function{Op::Tanh, [](Wide x, Wide) { return std::tanh(x); }, 3},
    Function{Op::Erf, [](Wide x, Wide) { return std::erf(x); }, 3},
    Function{Op::Pow, [](Wide x, Wide y) { return std::pow(x, y); }, 2},
};

/// Where `long double` is only a double, the truth has an error of its own.
constexpr double kUlpsOfTruth = std::numeric_limits<Wide>::digits > 53 ? 0 : 1;

double uniform(Dice& dice, double least, double most) {
  return least + (most - least) * std::ldexp(static_cast<double>(dice.bits() >> 11), -53);
}

/// Zeros, infinities, NaN, the ends of the ranges, small whole numbers, and the neighbours of all of them.
Elements edges(DType dtype) {
  Elements values;
  for (const double size : std::initializer_list<double>{
           0, 0.5, 1, 2, 3, 4, 6, 20, 87.33655, 88.72284, 103.97208, 708.3964185322641, 709.782712893384,
           745.1332191019411, 0x1p20, 0x1p23, 0x1p24, 0x1p52, 0x1p53, 0x1p-126, 0x1p-1022, HUGE_VAL, NAN,
           // The F32 and the F64 that are nearest to a multiple of pi / 2.
           0x1.f37c8ap+95, 0x1.6ac5b262ca1ffp+849}) {
    const uint64_t bits = Scalar::from_double(dtype, size).bits;
    for (const uint64_t near : {bits, bits + 1, std::max<uint64_t>(bits, 1) - 1}) {
      values.insert(values.end(), {{dtype, near}, {dtype, near | Scalar::from_double(dtype, -0.0).bits}});
    }
  }
  return values;
}

Scalar random_argument(Dice& dice, DType dtype) {
  const double reach = dtype == DType::F32 ? 105 : 750;
  const double scale = std::exp2(uniform(dice, -30, 0));
  const double quarter_turns = std::round(std::exp2(uniform(dice, 0, 24)));
  if (dice.percent(25)) return {dtype, dice.bits() >> (64 - 8 * size_of(dtype))};
  return Scalar::from_double(dtype,
                             dice.among({uniform(dice, -1, 1), uniform(dice, -7, 7), uniform(dice, -reach, reach),
                                         uniform(dice, -2, 2) * scale, 1 + uniform(dice, -1, 1) * scale,
                                         quarter_turns * std::numbers::pi / 2}));
}

/// One list of arguments for each operand.
std::vector<Elements> arguments(Op op, DType dtype, int random_count) {
  Dice dice(static_cast<uint64_t>(op));
  Elements x;
  Elements y;
  for (const Scalar first : edges(dtype)) {
    for (const Scalar second : op == Op::Pow ? edges(dtype) : Elements{first}) {
      x.push_back(first);
      y.push_back(second);
    }
  }
  for (int count = 0; count < random_count; ++count) {
    x.push_back(random_argument(dice, dtype));
    // Exponents that spread the powers over the whole range.
    const double base = x.back().to_double();
    const double exponent = uniform(dice, -1, 1) * (dtype == DType::F32 ? 105 : 750) / std::log(std::abs(base));
    y.push_back(Scalar::from_double(dtype, base < 0 ? std::round(exponent) : exponent));
  }
  return op == Op::Pow ? std::vector<Elements>{x, y} : std::vector<Elements>{x};
}

/// The error in units in the last place. It is infinite for a wrong sign, NaN, infinity or exact zero.
double ulps(Scalar result, Wide truth) {
  const double got = result.to_double();
  const double nearest = Scalar::from_double(result.dtype, static_cast<double>(truth)).to_double();
  if (std::isnan(truth) || std::isnan(got)) return std::isnan(truth) && std::isnan(got) ? 0 : HUGE_VAL;
  if (std::signbit(got) != std::signbit(truth)) return HUGE_VAL;
  if (std::isinf(nearest) || truth == 0) return got == nearest ? 0 : HUGE_VAL;
  const int place =
      result.dtype == DType::F32 ? std::max(std::ilogb(truth), -126) - 23 : std::max(std::ilogb(truth), -1022) - 52;
  return static_cast<double>(std::ldexp(std::abs(got - truth), -place));
}

Elements compute(Backend& backend, Op op, const std::vector<Elements>& operands) {
  const DType result = operands[0][0].dtype;
  const Shape shape = {std::ssize(operands.front())};
  std::string source;
  for (size_t slot = 0; slot < operands.size(); ++slot)
    source += text("%{} = input {}{}\n", slot, operands[slot][0].dtype, shape);
  source += text("%y = {} {}{} %0 {}\nreturn %y", op, result, shape, operands.size() == 2 ? "%1" : "");
  return run_once(backend, parse_graph(source), operands).front();
}

void expect_accuracy(Backend& backend, int random_count) {
  for (const auto& [op, truth, max_ulps] : kFunctions) {
    for (const DType dtype : {DType::F32, DType::F64}) {
      const std::vector<Elements> operands = arguments(op, dtype, random_count);
      const Elements results = compute(backend, op, operands);
      double worst = 0;
      size_t at = 0;
      for (size_t element = 0; element < results.size(); ++element) {
        const Scalar x = operands.front()[element];
        const Scalar y = operands.back()[element];
        const Wide right = truth(x.to_double(), y.to_double());
        const Scalar nearest = Scalar::from_double(dtype, static_cast<double>(right));
        if (may_flush(backend, x) || may_flush(backend, y)) continue;
        if (may_flush(backend, nearest) && results[element].to_double() == 0) continue;
        const double error = ulps(results[element], right);
        if (error > worst) std::tie(worst, at) = std::pair(error, element);
      }
      EXPECT_LE(worst, max_ulps + kUlpsOfTruth)
          << text("{} of the {} {}{} gave {}", op, dtype, operands.front()[at],
                  op == Op::Pow ? text(" to {}", operands.back()[at]) : "", results[at]);
    }
  }
}

std::vector<Variant> math_variants() {
  std::vector<Variant> variants = plain_variants();
  variants.push_back({"interpreter/no-fma", 40});
  return variants;
}

class Math : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(Devices, Math, testing::ValuesIn(math_variants()), variant_name);

TEST_P(Math, IsAccurate) { expect_accuracy(backend(), 500 * static_cast<int>(GetParam().graphs) + 1); }

TEST(MathOnAGpu, NeedsNo64BitTypeForSinglePrecision) {
  const int64_t before = stats().kernels_on_host;
  for (const auto& [op, truth, max_ulps] : kFunctions) {
    compute(device("interpreter/no-f64/no-i64"), op, arguments(op, DType::F32, 1));
  }
  EXPECT_EQ(stats().kernels_on_host, before);
}

TEST_P(Math, SaturatesExactly) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    const auto values = [&](double a, double b) {
      return Elements{Scalar::from_double(dtype, a), Scalar::from_double(dtype, b)};
    };
    EXPECT_EQ(compute(backend(), Op::Tanh, {values(25, -HUGE_VAL)}), values(1, -1));
    EXPECT_EQ(compute(backend(), Op::Erf, {values(7, -HUGE_VAL)}), values(1, -1));
    EXPECT_EQ(compute(backend(), Op::Exp, {values(0, -1e9)}), values(1, 0));
    EXPECT_EQ(compute(backend(), Op::Expm1, {values(-50, -HUGE_VAL)}), values(-1, -1));
    EXPECT_EQ(compute(backend(), Op::Cos, {values(0, -0.0)}), values(1, 1));
  }
}

TEST_P(Math, RaisesSmallIntegersExactly) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    std::vector<Elements> operands(2);
    Elements powers;
    for (int base = -20; base <= 20; ++base) {
      int64_t power = 1;
      for (int exponent = 0; exponent < 24 && std::abs(power) < 1 << 24; ++exponent, power *= base) {
        operands[0].push_back(Scalar::from_integer(dtype, base));
        operands[1].push_back(Scalar::from_integer(dtype, exponent));
        powers.push_back(Scalar::from_integer(dtype, power));
      }
    }
    EXPECT_EQ(compute(backend(), Op::Pow, operands), powers) << to_text(dtype);
  }
}

}  // namespace
}  // namespace tenun::test
