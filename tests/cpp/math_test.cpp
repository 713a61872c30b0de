#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "device_runner.h"
#include "dice.h"
#include "graph/evaluate.h"
#include "graph/parse.h"
#include "kernel/builder.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

using Wide = long double;

struct Function {
  Op op;
  Wide (*truth)(Wide x, Wide y);
  double most_ulps;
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

using Evaluator = std::function<Elements(Op, const std::vector<Elements>&)>;

void expect_accuracy(const Evaluator& evaluator, int random_count) {
  for (const auto& [op, truth, most_ulps] : kFunctions) {
    for (const DType dtype : {DType::F32, DType::F64}) {
      const std::vector<Elements> operands = arguments(op, dtype, random_count);
      const Elements results = evaluator(op, operands);
      double worst = 0;
      size_t at = 0;
      for (size_t element = 0; element < results.size(); ++element) {
        const double error =
            ulps(results[element], truth(operands.front()[element].to_double(), operands.back()[element].to_double()));
        if (error > worst) std::tie(worst, at) = std::pair(error, element);
      }
      EXPECT_LE(worst, most_ulps + kUlpsOfTruth)
          << text("{} of the {} {}{} gave {}", op, dtype, operands.front()[at],
                  op == Op::Pow ? text(" to {}", operands.back()[at]) : "", results[at]);
    }
  }
}

Elements on_cpu(Op op, DType result, const std::vector<Elements>& operands) {
  const Shape shape = {std::ssize(operands.front())};
  std::string source;
  for (size_t slot = 0; slot < operands.size(); ++slot)
    source += text("%{} = input {}{}\n", slot, operands[slot][0].dtype, shape);
  source += text("%y = {} {}{} %0 {}\nreturn %y", op, result, shape, operands.size() == 2 ? "%1" : "");
  return run_once(device("cpu"), parse_graph(source), operands).front();
}

/// Runs a scalar kernel without loops, whose arrays have one element each, as a target without a fused multiply-add.
void interpret(const kernel::Kernel& program, Elements& arrays) {
  using kernel::Opcode;
  Elements values(program.body.size());
  bool skipping = false;
  for (size_t id = 0; id < program.body.size(); ++id) {
    const auto& [opcode, type, operands, immediate, op] = program.body[id];
    skipping = skipping && opcode != Opcode::End;
    if (skipping) continue;
    std::array<Scalar, 3> in;
    size_t count = 0;
    for (const kernel::ValueId operand : operands) {
      if (operand != kernel::kNone) in[count++] = values[operand];
    }
    switch (opcode) {
      case Opcode::Constant: values[id] = {type.dtype, static_cast<uint64_t>(immediate)}; break;
      case Opcode::Compute: values[id] = evaluate(op, type.dtype, std::span(in).first(count)); break;
      case Opcode::Fma:
        in[1] = evaluate(Op::Mul, type.dtype, std::span(in).first(2));
        values[id] = evaluate(Op::Add, type.dtype, std::span(in).last(2));
        break;
      case Opcode::Load: values[id] = arrays[immediate]; break;
      case Opcode::Store: arrays[immediate] = in[1]; break;
      case Opcode::Write: values[operands[0]] = in[1]; break;
      case Opcode::If: skipping = in[0].bits == 0; break;
      default: values[id] = in[0];
    }
  }
}

Elements without_fma(Op op, const std::vector<Elements>& operands) {
  const DType dtype = operands[0][0].dtype;
  kernel::Builder b(Target{.has_fma = false});
  std::vector<kernel::Value> loaded(operands.size());
  for (kernel::Value& value : loaded) value = b.load(b.add_array({kernel::Space::Input, dtype}), b.index(0), 1);
  b.store(b.add_array({kernel::Space::Output, dtype}), b.index(0), b.compute(op, loaded, dtype));
  const kernel::Kernel program = b.finish(1);
  Elements results;
  for (size_t element = 0; element < operands[0].size(); ++element) {
    Elements arrays = {operands.front()[element], operands.back()[element], {}};
    interpret(program, arrays);
    results.push_back(arrays[operands.size()]);
  }
  return results;
}

TEST(Math, IsAccurateOnTheCpu) {
  expect_accuracy([](Op op, const auto& operands) { return on_cpu(op, operands[0][0].dtype, operands); }, 200'001);
}

TEST(Math, IsAccurateWithoutFusedMultiplyAdd) { expect_accuracy(without_fma, 20'000); }

TEST(Math, SaturatesExactly) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    const auto values = [&](double a, double b) {
      return Elements{Scalar::from_double(dtype, a), Scalar::from_double(dtype, b)};
    };
    EXPECT_EQ(on_cpu(Op::Tanh, dtype, {values(25, -HUGE_VAL)}), values(1, -1));
    EXPECT_EQ(on_cpu(Op::Erf, dtype, {values(7, -HUGE_VAL)}), values(1, -1));
    EXPECT_EQ(on_cpu(Op::Exp, dtype, {values(0, -1e9)}), values(1, 0));
    EXPECT_EQ(on_cpu(Op::Expm1, dtype, {values(-50, -HUGE_VAL)}), values(-1, -1));
    EXPECT_EQ(on_cpu(Op::Cos, dtype, {values(0, -0.0)}), values(1, 1));
  }
}

TEST(Math, RaisesSmallIntegersExactly) {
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
    EXPECT_EQ(on_cpu(Op::Pow, dtype, operands), powers) << to_text(dtype);
  }
}

}  // namespace
}  // namespace tenun::test
