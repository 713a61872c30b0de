#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tenun {

/// What the inputs of a self-test's graph hold.
enum class Sample : uint8_t {
  Whole,      ///< -8 to 8, so that sums are exact in any order and some indices are out of range.
  Fractions,  ///< Between 1/16 and 4.
  Bits,       ///< Any integers.
  Edges,      ///< NaN, infinities, zeros and ties. The first two inputs meet in every pair.
};

struct SelfTestGraph {
  std::string_view operation;
  bool is_quick;
  Sample sample;
  double tolerance;  ///< Relative to a result or to 1, whichever is larger.
  std::string_view source;
};

std::span<const SelfTestGraph> self_test_graphs();

}  // namespace tenun
