#include <gtest/gtest.h>

#include "device_runner.h"
#include "graph/parse.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

/// The maxima of 20 rows of 158 keys, with a float's bits above its position. The last row has only `last` of them.
Graph ragged_maxima(int last) {
  return parse_graph(text(R"(
    %x = input f32[{0}]
    %bits = bitcast i32[{0}] %x
    %wide = cast i64[{0}] %bits
    %places = constant i64[] 32
    %shifted = shl i64[{0}] %wide %places
    %numbers = iota i64[{0}]
    %keys = or i64[{0}] %shifted %numbers
    %best = contract i64[158] %keys max over [20] (i0+158*i1)
    %low = constant i64[] 4294967295
    %y = and i64[158] %best %low
    return %y)",
                          19 * 158 + last));
}

TEST(PartialVectors, AreWidenedWhateverTheLanesInUse) {
  for (int lanes = 1; lanes <= 14; ++lanes) {
    const Graph graph = ragged_maxima(144 + lanes);
    Elements input;
    for (int64_t place = 0; place < graph[0].elements(); ++place)
      input.push_back(Scalar::from_integer(DType::F32, place * 37 % 101));
    EXPECT_EQ(run_once(device("cpu/without-symbolic_plans"), graph, {input}),
              run_once(device("interpreter"), graph, {input}))
        << lanes;
  }
}

}  // namespace
}  // namespace tenun::test
