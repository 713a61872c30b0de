// The primitives that have one right answer, on the values at which hardware instructions tend to give another.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "device_matrix.h"
#include "device_runner.h"
#include "graph/graph.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

Elements edge_values(DType dtype) {
  Elements values = {Scalar::lowest(dtype), Scalar::highest(dtype)};
  for (const int power : {0, 3, 4, 5, 6, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62}) {
    const int64_t number = int64_t{1} << power;
    for (const int64_t near : {number - 1, number, number + 1, -number, -number - 1}) {
      values.push_back(Scalar::from_integer(dtype, near));
    }
  }
  // Rounding this one to F64 first would make a tie of it in F32.
  values.push_back(Scalar::from_integer(dtype, (int64_t{1} << 60) + (int64_t{1} << 36) + 1));
  if (!is_float(dtype)) return values;
  for (const double size :
       std::initializer_list<double>{0, 0.1, 0.5, 1.5, 2.5, 255.9, 65519.9, 65520, 0x1p25 + 1.5, 0x1p-25, 1e-40, 1e-310,
                                     0x1p63, 0x1.8p63, 0x1p64, 3.4e38, 1e300, NAN}) {
    values.insert(values.end(), {Scalar::from_double(dtype, size), Scalar::from_double(dtype, -size)});
  }
  return values;
}

bool agrees(Backend& backend, Scalar got, Scalar wanted) {
  if (std::isnan(wanted.to_double())) return std::isnan(got.to_double());
  return got == wanted || (got.to_double() == 0 && may_flush(backend, wanted));
}

/// Applies each of `nodes`, given its primitive and element type, to the leading operands on both devices.
void expect_as_defined(Backend& backend, const std::vector<Elements>& operands,
                       const std::vector<std::pair<Op, DType>>& nodes) {
  const ValueType type{operands[0][0].dtype, {std::ssize(operands[0])}};
  Graph graph;
  for (int slot = 0; slot < std::ssize(operands); ++slot) graph.add({Op::Input, type, {}, Slot{slot}, {0}});
  for (const auto& [op, dtype] : nodes) {
    graph.outputs.push_back(graph.add({op, {dtype, type.shape}, row_major(info(op).min_operands)}));
  }
  const std::vector<Elements> got = run_once(backend, graph, operands);
  const std::vector<Elements> wanted = run_once(device("reference"), graph, operands);
  for (size_t output = 0; output < nodes.size(); ++output) {
    for (size_t element = 0; element < operands[0].size(); ++element) {
      const Scalar a = got[output][element];
      const Scalar b = wanted[output][element];
      const auto is_flushed = [&](const Elements& operand) { return may_flush(backend, operand[element]); };
      if (agrees(backend, a, b) || std::ranges::any_of(operands, is_flushed)) continue;
      ADD_FAILURE() << text("{} of the {} {} (and {}) to {} gave {}, not {}", nodes[output].first, type.dtype,
                            operands.front()[element], operands.back()[element], a.dtype, a, b);
      break;
    }
  }
}

void expect_casts_as_defined(Backend& backend, const Elements& values) {
  std::vector<std::pair<Op, DType>> casts;
  for (const DType to : kDTypes) {
    if (to != values[0].dtype) casts.emplace_back(Op::Cast, to);
  }
  expect_as_defined(backend, {values}, casts);
}

class Elementwise : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(Devices, Elementwise, testing::ValuesIn(plain_variants()), variant_name);

TEST_P(Elementwise, CastsBetweenAllTypes) {
  for (const DType from : kDTypes) expect_casts_as_defined(backend(), edge_values(from));
}

TEST_P(Elementwise, CastsEveryHalfValue) {
  for (const DType half : {DType::F16, DType::BF16}) {
    Elements values;
    for (uint64_t bits = 0; bits < 1 << 16; ++bits) values.push_back({half, bits});
    expect_casts_as_defined(backend(), values);
  }
}

TEST_P(Elementwise, RoundsEveryTieBetweenHalfValues) {
  for (const DType half : {DType::F16, DType::BF16}) {
    Elements values;
    for (uint64_t bits = 1; bits < 1 << 16; ++bits) {
      const double middle = (Scalar{half, bits - 1}.to_double() + Scalar{half, bits}.to_double()) / 2;
      const uint64_t tie = Scalar::from_double(DType::F32, middle).bits;
      for (const uint64_t near : {tie - 1, tie, tie + 1}) values.push_back({DType::F32, near & UINT32_MAX});
    }
    expect_as_defined(backend(), {values}, {{Op::Cast, half}});
  }
}

TEST_P(Elementwise, ComputesExactPrimitivesOnAllPairsOfEdges) {
  for (const DType dtype : kDTypes) {
    if (is_half(dtype)) continue;
    const Elements edges = edge_values(dtype);
    std::vector<Elements> operands(2);
    for (const Scalar first : edges) {
      operands[0].insert(operands[0].end(), edges.size(), first);
      operands[1].insert(operands[1].end(), edges.begin(), edges.end());
    }
    std::vector<std::pair<Op, DType>> nodes;
    for (const OpInfo& op : all_ops()) {
      const bool rounds_freely = (op.op >= Op::Exp && op.op <= Op::Erf) || op.op == Op::Pow;
      if (op.domain == Domain::Any || rounds_freely || !contains(op.domain, dtype)) continue;
      nodes.emplace_back(op.op, is_comparison(op.op) ? DType::Bool : dtype);
    }
    expect_as_defined(backend(), operands, nodes);
  }
}

/// Compilers are tempted by x * 0, x + 0, 0 / x, x - x and their like, which NaN, infinity or -0 make wrong.
TEST_P(Elementwise, ComputesExactPrimitivesOnConstantsAndOnOneValueTwice) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    Elements edges = edge_values(dtype);
    std::erase_if(edges, [](Scalar edge) { return may_flush(backend(), edge); });
    const Shape shape = {std::ssize(edges)};
    for (const Op op : {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Max, Op::Min, Op::Eq, Op::Ne, Op::Lt, Op::Le}) {
      Graph graph;
      const NodeId x = graph.add({Op::Input, {dtype, shape}, {}, Slot{0}, {0}});
      const auto add = [&](NodeId a, NodeId b) {
        graph.outputs.push_back(graph.add({op, {is_comparison(op) ? DType::Bool : dtype, shape}, {a, b}}));
      };
      add(x, x);
      for (const double number : std::initializer_list<double>{0, -0.0, 1, -1, HUGE_VAL, NAN}) {
        const NodeId constant = graph.add({Op::Constant, {dtype, {}}, {}, Scalar::from_double(dtype, number)});
        add(x, constant);
        add(constant, x);
      }
      const std::vector<Elements> got = run_once(backend(), graph, {edges});
      const std::vector<Elements> wanted = run_once(device("reference"), graph, {edges});
      for (size_t output = 0; output < got.size(); ++output) {
        const auto [a, b] = std::ranges::mismatch(got[output], wanted[output],
                                                  [](Scalar x, Scalar y) { return agrees(backend(), x, y); });
        EXPECT_TRUE(a == got[output].end())
            << text("output {} gave {}, not {}, for {} in\n{}", output, *a, *b, edges[a - got[output].begin()], graph);
      }
    }
  }
}

}  // namespace
}  // namespace tenun::test
