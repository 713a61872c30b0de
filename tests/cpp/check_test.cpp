#include <gtest/gtest.h>

#include "agreement.h"
#include "check/checked_backend.h"
#include "check/estimate.h"
#include "check/reads.h"
#include "device_matrix.h"
#include "device_runner.h"
#include "dice.h"
#include "graph/parse.h"
#include "random_graph.h"

namespace tenun::test {
namespace {

using check::Estimate;

Scalar f32(double number) { return Scalar::from_double(DType::F32, number); }

std::unique_ptr<Backend> checked(std::string_view variant) {
  return make_checked_backend(open_variant(variant), {CheckOptions::Runs::All, false});
}

/// Numbers of both signs and many sizes, so that sums round and cancel.
std::vector<Elements> rough_inputs(const Graph& graph, uint64_t seed) {
  Dice dice(seed);
  std::vector<Elements> inputs;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Input) continue;
    inputs.resize(std::max<size_t>(inputs.size(), node.get<Slot>().slot + 1));
    for (int64_t element = 0; element < node.elements(); ++element) {
      const double number =
          std::ldexp(static_cast<double>(dice.between(-9999, 9999)) / 7, dice.among({-14, -9, -9, -4}));
      inputs[node.get<Slot>().slot].push_back(Scalar::from_double(node.dtype(), dice.percent(20) ? 0 : number));
    }
  }
  return inputs;
}

class CheckOn : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(Devices, CheckOn, testing::ValuesIn(plain_variants()), variant_name);

TEST_P(CheckOn, RandomGraphsRaiseNoAlarm) {
  const std::unique_ptr<Backend> backend = checked(GetParam().name);
  const int64_t unchecked = check_counts().unchecked;
  for (uint64_t seed = 0; seed < GetParam().graphs / 12 + 1; ++seed) {
    Graph graph = tidy(random_graph(seed));
    EXPECT_EQ(find_fault(*backend, graph), std::nullopt) << to_text(graph);
    for (Node& node : graph.nodes) {
      if (node.op == Op::Parameter) node = {Op::Constant, node.type, {}, Scalar::from_integer(node.dtype(), 1)};
    }
    EXPECT_NO_THROW(run_once(*backend, graph, rough_inputs(graph, seed))) << to_text(graph);
  }
  EXPECT_EQ(check_counts().unchecked, unchecked);
}

TEST(Check, ANearTieMayFallEitherWay) {
  const Estimate near{f32(1), 1 - 1e-6, 1 + 1e-6};
  const auto allows_both = [&](Op op, double other) {
    const Estimate result = check::apply(op, DType::Bool, std::array{near, Estimate{f32(other)}});
    return result.allows({DType::Bool, 0}) && result.allows({DType::Bool, 1});
  };
  EXPECT_TRUE(allows_both(Op::Lt, 1 + 2e-7));
  EXPECT_TRUE(allows_both(Op::Eq, 1 + 2e-7));
  EXPECT_FALSE(allows_both(Op::Lt, 1.001));
  EXPECT_FALSE(allows_both(Op::Eq, 1.001));
}

TEST(Check, TheToleranceOfASumFollowsItsTypeAndLength) {
  const auto tolerance = [](DType dtype, int length) {
    check::Total total(Aggregate::Sum, dtype, 8192);
    float in_order = 0;
    for (int term = 0; term < length; ++term) {
      total.add(f32(0.1));
      in_order += 0.1F;
    }
    const Estimate sum = total.result();
    EXPECT_EQ(sum.allows(Scalar::from_double(dtype, in_order)), dtype == DType::F32);
    return sum.high / sum.value.to_double() - 1;
  };
  EXPECT_LT(tolerance(DType::F32, 10), 2e-6);
  EXPECT_LT(tolerance(DType::F32, 8000), 1e-3);
  EXPECT_LT(tolerance(DType::F64, 8000), 1e-11);
}

TEST(Check, FindsTheElementThatInterleavedStridesPlace) {
  const Shape shape{3, 2};
  const Strides strides{-2, 3};
  const std::vector<std::optional<int64_t>> elements = {4, std::nullopt, 2, 5, 0, 3, std::nullopt, 1, std::nullopt};
  for (int64_t place = -4; place <= 4; ++place) {
    EXPECT_EQ(check::element_placed_at(place, shape, strides), elements[place + 4]) << place;
  }
}

/// The reference device, claiming to have little memory.
class Cramped final : public Backend, Memory {
 public:
  Memory& memory() override { return *this; }
  std::unique_ptr<Executable> compile(const Graph& graph) override {
    ++plans;
    return roomy_.compile(graph);
  }

  std::shared_ptr<Buffer> allocate(size_t bytes) override { return roomy_.memory().allocate(bytes); }
  void upload(BufferView to, std::span<const std::byte> from) override { roomy_.memory().upload(to, from); }
  void download(std::span<std::byte> to, BufferView from) override { roomy_.memory().download(to, from); }
  size_t capacity() const override { return 1024; }

  static inline int plans = 0;

 private:
  Backend& roomy_ = device("reference");
};

TEST(Check, GoesInPartsWhereMemoryIsShort) {
  const auto backend = make_checked_backend(std::make_unique<Cramped>(), {CheckOptions::Runs::All});
  expect_agreement(*backend, R"(
    %x = input f32[6,6]
    %a = contract f32[6,6] %x %x sum over [6] (i0,i2) (i2,i1)
    %b = add f32[6,6] %a %x
    %c = contract f32[6,6] %b %x sum over [6] (i0,i2) (i1,i2)
    %d = sub f32[6,6] %c %a
    return %d)");
  EXPECT_EQ(Cramped::plans, 5);
}

}  // namespace
}  // namespace tenun::test
