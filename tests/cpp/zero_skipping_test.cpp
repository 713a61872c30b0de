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

Graph rectified_convolution(int channels, int filters = 40) {
  return parse_graph(text(R"(
    %x = input f32[9,7,{0}] slot 0
    %w = input f32[{1},3,3,{0}] slot 1
    %zero = constant f32[] 0
    %active = max f32[9,7,{0}] %x %zero
    %y = contract f32[5,7,{1}] %active %w sum over [3,3,{0}] (2*i0+i3-1,i1+i4-1,i5) (i2,i3,i4,i5)
    return %y)",
                          channels, filters));
}

/// The gradient of a layer's weights, whose rows are the channels of what the rectifier made.
Graph rectified_gradient(int pixels, int channels, int columns) {
  return parse_graph(text(R"(
    %x = input f32[{0},{1}] slot 0
    %dy = input f32[{0},{2}] slot 1
    %zero = constant f32[] 0
    %active = max f32[{0},{1}] %x %zero
    %dw = contract f32[{1},{2}] %active %dy sum over [{0}] (i2,i0) (i2,i1)
    return %dw)",
                          pixels, channels, columns));
}

/// Data around `center`, and weights around zero. All are eighths, so that their sums are exact in any order.
std::vector<Elements> inputs_of(const Graph& graph, double center) {
  std::mt19937 engine(1);
  std::vector<Elements> inputs;
  for (const double mean : {center, 0.0}) {
    const Node& input = graph[static_cast<NodeId>(inputs.size())];
    std::normal_distribution<double> normal(mean);
    std::ranges::generate(inputs.emplace_back(input.elements()),
                          [&] { return Scalar::from_double(input.dtype(), std::round(8 * normal(engine)) / 8); });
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

TEST(ZeroSkipping, ChangesNoResultWhateverTheCandidateAndTheWeights) {
  for (const Graph& graph :
       {rectified_layer(DType::F32, 50, 130, 384), rectified_layer(DType::F32, 31, 20, 77),
        rectified_layer(DType::F64, 29, 70, 300), rectified_layer(DType::F32, 40, 64, 9), rectified_convolution(64),
        rectified_convolution(21), rectified_convolution(24, 128), rectified_layer(DType::F32, 47, 256, 200),
        rectified_layer(DType::F32, 28, 117, 64), rectified_layer(DType::F64, 29, 64, 70),
        rectified_gradient(150, 37, 128), rectified_gradient(64, 48, 250)}) {
    std::vector<Elements> inputs = inputs_of(graph, -0.8);
    const DType dtype = graph[0].dtype();
    Elements& weights = inputs[1];
    weights[5] = Scalar::from_double(dtype, HUGE_VAL);
    weights[weights.size() - 2] = Scalar::from_double(dtype, NAN);
    inputs[0][inputs[0].size() / 2] = Scalar::from_double(dtype, NAN);
    for (const std::vector<Elements>& each : {inputs_of(graph, -0.8), inputs_of(graph, 0.4), inputs}) {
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
