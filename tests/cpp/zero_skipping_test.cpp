#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "device_matrix.h"
#include "device_runner.h"
#include "graph/parse.h"
#include "passes/plan.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

Graph rectified_layer(DType dtype, int rows, int columns, int depth) {
  return parse_graph(text(R"(
    %x = input {0}[{1},{3}] slot 0
    %w = input {0}[{2},{3}] slot 1
    %zero = constant {0}[] 0
    %active = max {0}[{1},{3}] %x %zero
    %y = contract {0}[{1},{2}] %active %w sum over [{3}] (i0,i2) (i1,i2)
    return %y)",
                          dtype, rows, columns, depth));
}

Graph rectified_convolution(int channels) {
  return parse_graph(text(R"(
    %x = input f32[9,7,{0}] slot 0
    %w = input f32[40,3,3,{0}] slot 1
    %zero = constant f32[] 0
    %active = max f32[9,7,{0}] %x %zero
    %y = contract f32[5,7,40] %active %w sum over [3,3,{0}] (2*i0+i3-1,i1+i4-1,i5) (i2,i3,i4,i5)
    return %y)",
                          channels));
}

/// Data that is mostly negative, so that most steps are skipped, and weights around zero.
std::vector<Elements> inputs_of(const Graph& graph) {
  std::mt19937 engine(1);
  std::vector<Elements> inputs;
  for (const double mean : {-0.8, 0.0}) {
    const Node& input = graph[static_cast<NodeId>(inputs.size())];
    std::normal_distribution<double> normal(mean);
    std::ranges::generate(inputs.emplace_back(input.elements()),
                          [&] { return Scalar::from_double(input.dtype(), normal(engine)); });
  }
  return inputs;
}

std::vector<double> result_on(std::string_view variant, const Graph& graph, const std::vector<Elements>& inputs) {
  std::vector<double> numbers;
  const std::vector<Elements> results = run_once(device(variant), graph, inputs);
  for (const Scalar each : results[0]) numbers.push_back(each.to_double());
  return numbers;
}

bool is_sparse(const Graph& graph, const Target& target, Optimizations enabled = {}) {
  return std::ranges::any_of(make_plan(graph, target, "", 0, enabled).steps,
                             [](const Plan::Step& step) { return step.nest.has_sparse_factor; });
}

TEST(ZeroSkipping, IsForWhatARectifierMade) {
  EXPECT_TRUE(is_sparse(rectified_layer(DType::F32, 50, 70, 80), {}));
  EXPECT_TRUE(is_sparse(rectified_convolution(16), {}));
  EXPECT_FALSE(is_sparse(rectified_convolution(16), {}, Optimizations::without("skip_zeros")));
  EXPECT_FALSE(is_sparse(parse_graph(R"(
    %x = input f32[50,80]
    %y = contract f32[50,50] %x %x sum over [80] (i0,i2) (i1,i2)
    return %y)"),
                         {}));
}

TEST(ZeroSkipping, ChangesNoBitWhateverTheCandidateAndTheWeights) {
  for (const Graph& graph : {rectified_layer(DType::F32, 50, 130, 384), rectified_layer(DType::F32, 31, 20, 77),
                             rectified_layer(DType::F64, 29, 70, 300), rectified_layer(DType::F32, 40, 64, 9),
                             rectified_convolution(64), rectified_convolution(21)}) {
    std::vector<Elements> inputs = inputs_of(graph);
    const DType dtype = graph[0].dtype();
    Elements& weights = inputs[1];
    weights[5] = Scalar::from_double(dtype, HUGE_VAL);
    weights[weights.size() - 2] = Scalar::from_double(dtype, NAN);
    inputs[0][inputs[0].size() / 2] = Scalar::from_double(dtype, NAN);
    for (const std::vector<Elements>& each : {inputs_of(graph), inputs}) {
      for (const char* cpu : {"cpu", "cpu/avx2", "cpu/neon"}) {
        const std::vector<double> dense = result_on(text("{}/without-skip_zeros", cpu), graph, each);
        for (const char* candidate : {"", "/candidate1", "/candidate2"}) {
          EXPECT_THAT(result_on(text("{}{}", cpu, candidate), graph, each),
                      testing::Pointwise(testing::NanSensitiveDoubleEq(), dense))
              << cpu << candidate << "\n"
              << to_text(graph);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tenun::test
