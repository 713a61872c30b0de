#include "kernel/math/remainder.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "device/driver.h"
#include "dice.h"
#include "loaded_kernel.h"

namespace tenun::test {
namespace {

template <typename Float, typename Bits>
void expect_as_fmod(kernel::Value (*remainder)(kernel::Value, kernel::Value), DType dtype, int lanes) {
  using Limits = std::numeric_limits<Float>;
  std::vector<Float> edges;
  for (const Float size : {Float{0}, Float{1}, Float{3}, Float{256}, Limits::denorm_min(), 3 * Limits::denorm_min(),
                           Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()}) {
    edges.insert(edges.end(), {size, -size, std::nextafter(size, Float{0}), std::nextafter(size, Limits::max())});
  }
  std::vector<Float> x;
  std::vector<Float> y;
  for (const Float first : edges) {
    x.insert(x.end(), edges.size(), first);
    y.insert(y.end(), edges.begin(), edges.end());
  }
  Dice dice(1);
  const auto draw = [&] {
    return std::bit_cast<Float>(static_cast<Bits>(dice.bits()) >> dice.among({0, 0, 4, 7, 12}));
  };
  while (x.size() < 40'000) {
    x.push_back(draw());
    const auto quotient = static_cast<Float>(dice.between(1, int64_t{1} << dice.among({4, 12, 24, 53})));
    y.push_back(dice.percent(50) ? draw() : x.back() / quotient);
  }

  const std::unique_ptr<Device> device = open_device("cpu");
  kernel::Builder b(device->target());
  const kernel::Value at = b.task() * b.index(lanes);
  const kernel::Value dividend = b.load(b.add_array({kernel::Space::Input, dtype}), at, lanes);
  const kernel::Value divisor = b.load(b.add_array({kernel::Space::Input, dtype}), at, lanes);
  b.store(b.add_array({kernel::Space::Output, dtype}), at, remainder(dividend, divisor));
  const std::array buffers = {buffer_of(*device, x), buffer_of(*device, y), buffer_of(*device, x)};
  launch_once(*device, b.finish(std::ssize(x) / lanes), {{buffers[0].get()}, {buffers[1].get()}, {buffers[2].get()}});

  const std::vector<Float> got = elements_of<Float>(*device, *buffers[2]);
  for (size_t element = 0; element < x.size(); ++element) {
    const Float wanted = std::fmod(x[element], y[element]);
    ASSERT_TRUE(std::isnan(wanted) ? std::isnan(got[element])
                                   : std::bit_cast<Bits>(got[element]) == std::bit_cast<Bits>(wanted))
        << text("{:a} rem {:a} gave {:a}, not {:a}", x[element], y[element], got[element], wanted);
  }
}

TEST(Remainder, IsExactlyFmod) {
  const auto as_on_a_cpu = [](kernel::Value x, kernel::Value y) { return x.builder->compute(Op::Rem, {x, y}); };
  for (const auto remainder : {&kernel::math::remainder, +as_on_a_cpu}) {
    for (const int lanes : {1, 4}) {
      expect_as_fmod<float, uint32_t>(remainder, DType::F32, lanes);
      expect_as_fmod<double, uint64_t>(remainder, DType::F64, lanes);
    }
  }
}

TEST(Remainder, OfSinglesNeedsNoWideTypeOnAGpu) {
  const Target target{.group_threads = 64, .has_f64 = false, .has_64_bit_integers = false};
  kernel::Builder b(target, DType::I32);
  const int array = b.add_array({kernel::Space::Output, DType::F32});
  b.store(array, b.task(), b.compute(Op::Rem, {b.load(array, b.index(0), 1), b.load(array, b.index(1), 1)}));
  const kernel::Kernel built = b.finish(1);
  EXPECT_EQ(missing_type(built, target), std::nullopt);
  EXPECT_EQ(to_text(built).find("rem f32"), std::string::npos);
}

}  // namespace
}  // namespace tenun::test
