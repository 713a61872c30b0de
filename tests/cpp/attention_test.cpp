// The schedules of attention on targets with all kinds of abilities, against plain loops. The graphs have blank
// definitions, so a target that does not fuse them fails.

#include "graph/attention.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "device_matrix.h"
#include "device_runner.h"
#include "execute/stats.h"

namespace tenun::test {
namespace {

using namespace attention;
using Numbers = std::vector<double>;

constexpr double kScaleFactor = 0.25;

struct Problem {
  DType dtype = DType::F32;
  int64_t heads = 2;
  int64_t group = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t width = 0;
  bool is_causal = false;
  bool has_modifiers = false;

  /// Those of the gradient's operands, from the query on.
  std::vector<ValueType> operands() const {
    const DType wide = arithmetic_type(dtype);
    const ValueType scores{wide, {heads * group, queries, keys}};
    const ValueType row{wide, {heads * group, queries, 1}};
    return {{dtype, {heads * group, queries, depth}},
            {dtype, {heads, keys, depth}},
            {dtype, {heads, keys, width}},
            {wide, {}},
            scores,
            scores,
            {dtype, {heads * group, queries, width}},
            row,
            row,
            row};
  }

  /// Its outputs are the forward pass's results, and then the gradients. Operand `n` is the input in slot `n - 1`.
  Graph graph() const {
    const std::vector<ValueType> types = operands();
    const DType wide = arithmetic_type(dtype);
    Graph result;
    std::vector<NodeId> all = {-1};
    for (const ValueType& type : types)
      all.push_back(result.add({Op::Input, type, {}, Slot{result.size()}, row_major(type.shape.size())}));
    if (!has_modifiers) {
      all[kBias] = result.add({Op::Constant, {wide, {}}, {}, Scalar::from_double(wide, 0)});
      all[kDropout] = result.add({Op::Constant, {wide, {}}, {}, Scalar::from_double(wide, 1)});
    }
    int number = 0;
    for (const Operand like : {kOutputGradient, kShift, kNormalizer, kQuery, kKey, kValue}) {
      const ValueType type{wide, types[like - 1].shape};
      const bool is_forward = number < 3;
      all[kDefinition] = result.add({Op::Blank, type});
      const Composite composite{is_forward ? Composite::Function::Attention : Composite::Function::AttentionGradient,
                                number++ % 3,
                                {is_causal ? 1 : 0}};
      const std::vector<NodeId> own(all.begin(), is_forward ? all.begin() + kOutputGradient : all.end());
      result.outputs.push_back(result.add({Op::Composite, type, own, composite}));
    }
    return result;
  }
};

class Solution {
 public:
  explicit Solution(const Problem& problem) : problem_(problem) {
    std::mt19937 random(problem.queries);
    for (const ValueType& type : problem.operands()) {
      // Eighths are exact in every type.
      for (double& x : operands.emplace_back(element_count(type.shape))) x = static_cast<double>(random() % 17) / 8 - 1;
    }
    at(kScale) = {kScaleFactor};
    if (!problem.has_modifiers) {
      std::ranges::fill(at(kBias), 0);
      std::ranges::fill(at(kDropout), 1);
    }
    for (const Operand like : {kOutputGradient, kShift, kNormalizer, kQuery, kKey, kValue})
      results.emplace_back(at(like).size());
    for (int64_t row = 0; row < problem.heads * problem.group * problem.queries; ++row) solve(row);
    results[kShiftResult] = at(kShift);
    results[kNormalizerResult] = at(kNormalizer);
  }

  std::vector<Numbers> operands;
  std::vector<Numbers> results;

 private:
  Numbers& at(Operand which) { return operands[which - 1]; }

  static double dot(const Numbers& a, int64_t a_row, const Numbers& b, int64_t b_row, int64_t length) {
    double sum = 0;
    for (int64_t place = 0; place < length; ++place) sum += a[a_row * length + place] * b[b_row * length + place];
    return sum;
  }
  static void add(Numbers& to, int64_t to_row, double factor, const Numbers& from, int64_t row, int64_t length) {
    for (int64_t place = 0; place < length; ++place) to[to_row * length + place] += factor * from[row * length + place];
  }

  void solve(int64_t row) {
    const auto& [dtype, heads, group, queries, keys, depth, width, is_causal, has_modifiers] = problem_;
    const int64_t first = row / queries / group * keys;
    Numbers weights(is_causal ? std::min(row % queries + 1, keys) : keys);
    const int64_t seen = std::ssize(weights);
    for (int64_t key = 0; key < seen; ++key)
      weights[key] = kScaleFactor * dot(at(kQuery), row, at(kKey), first + key, depth) + at(kBias)[row * keys + key];
    at(kShift)[row] = std::ranges::max(weights);
    double total = 0;
    for (double& weight : weights) {
      weight = std::exp(weight - at(kShift)[row]);
      total += weight;
    }
    at(kNormalizer)[row] = 1 / total;
    const auto dropout = [&](int64_t key) { return at(kDropout)[row * keys + key]; };
    for (int64_t key = 0; key < seen; ++key)
      add(results[kOutput], row, weights[key] / total * dropout(key), at(kValue), first + key, width);
    const double mean = dot(results[kOutput], row, at(kOutputGradient), row, width);
    at(kMeanGradient)[row] = mean;
    for (int64_t key = 0; key < seen; ++key) {
      const double weight = weights[key] / total;
      const double of_weight = dot(at(kOutputGradient), row, at(kValue), first + key, width) * dropout(key);
      const double of_product = kScaleFactor * weight * (of_weight - mean);
      add(results[3 + kQueryGradient], row, of_product, at(kKey), first + key, depth);
      add(results[3 + kKeyGradient], first + key, of_product, at(kQuery), row, depth);
      add(results[3 + kValueGradient], first + key, weight * dropout(key), at(kOutputGradient), row, width);
    }
  }

  Problem problem_;
};

void expect_solved(Backend& backend, const Problem& problem) {
  const Solution solution(problem);
  std::vector<Elements> inputs;
  for (const ValueType& type : problem.operands()) {
    const Numbers& numbers = solution.operands[inputs.size()];
    Elements& elements = inputs.emplace_back();
    for (const double x : numbers) elements.push_back(Scalar::from_double(type.dtype, x));
  }
  const std::vector<Elements> results = run_once(backend, problem.graph(), inputs);
  const double tolerance = is_half(problem.dtype) ? 2e-2 : 1e-5;
  for (size_t result = 0; result < results.size(); ++result) {
    for (size_t place = 0; place < results[result].size(); ++place) {
      ASSERT_NEAR(results[result][place].to_double(), solution.results[result][place], tolerance)
          << "element " << place << " of result " << result;
    }
  }
}

/// From the third on, they get plans over symbolic sizes.
void expect_solved_at_many_lengths(Backend& backend) {
  for (const auto& [queries, keys] : {std::pair(17, 20), {19, 25}, {22, 27}, {21, 23}, {29, 31}, {18, 70}, {67, 19}}) {
    expect_solved(backend, {.heads = 1,
                            .group = 2,
                            .queries = queries,
                            .keys = keys,
                            .depth = 3,
                            .width = 4,
                            .is_causal = true,
                            .has_modifiers = true});
  }
}

class Attention : public DeviceTest {};

TEST_P(Attention, IsCausalOverGroupedHeads) {
  expect_solved(backend(),
                {.heads = 1, .group = 2, .queries = 70, .keys = 85, .depth = 6, .width = 9, .is_causal = true});
}

TEST_P(Attention, TakesABiasAndDropout) {
  expect_solved(backend(), {.queries = 19, .keys = 67, .depth = 18, .width = 4, .has_modifiers = true});
}

TEST_P(Attention, MultipliesHalves) {
  expect_solved(
      backend(),
      {.dtype = DType::BF16, .heads = 1, .queries = 75, .keys = 69, .depth = 16, .width = 24, .is_causal = true});
}

TEST(SymbolicAttention, ServesOtherLengths) {
  for (const char* variant : {"cpu", "interpreter"}) expect_solved_at_many_lengths(device(variant));
}

std::vector<Variant> targets() {
  std::vector<Variant> variants;
  for (const char* name :
       {"cpu", "cpu/neon", "cpu/avx2/no-fma/cores64", "interpreter", "interpreter/no-matmul-instructions/candidate1",
        "cpu/dots", "interpreter/subgroup16/oblong-fragments/candidate2", "interpreter/candidate3", "cpu/without-fuse",
        "interpreter/without-inline_elementwise"}) {
    variants.push_back({name});
  }
  // A GPU fuses attention only if the scores outgrow its cache.
  for (const Variant& plain : plain_variants()) {
    if (plain.name.starts_with("metal")) variants.push_back({plain.name + "/tiny-cache"});
  }
  return variants;
}
INSTANTIATE_TEST_SUITE_P(Targets, Attention, testing::ValuesIn(targets()), variant_name);

TEST(HostKernels, TakeOverAttentionWhoseAxesAreMasked) {
  const int64_t before = stats().kernels_on_host;
  expect_solved_at_many_lengths(device("interpreter/short-loops"));
  EXPECT_GT(stats().kernels_on_host, before);
}

TEST(Decoding, SharesKeysAmongAFewQueries) {
  for (const char* variant : {"cpu", "cpu/neon", "cpu/avx2/no-fma/cores64"}) {
    expect_solved(device(variant), {.group = 5, .queries = 1, .keys = 131, .depth = 20, .width = 140});
    expect_solved(device(variant),
                  {.queries = 2, .keys = 70, .depth = 3, .width = 2, .is_causal = true, .has_modifiers = true});
  }
}

}  // namespace
}  // namespace tenun::test
