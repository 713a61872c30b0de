#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

#include "graph/shape.h"

namespace tenun::test {

/// Random choices that a seed fixes on every platform, as the standard library's distributions do not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends are included.
  int64_t between(int64_t least, int64_t most) { return least + static_cast<int64_t>(bits() % (most - least + 1)); }
  bool percent(int chance) { return between(0, 99) < chance; }

  template <typename Range>
  auto among(const Range& choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return among<std::initializer_list<T>>(choices);
  }

  Layout permutation(size_t rank) {
    Layout order = row_major(rank);
    for (int64_t place = std::ssize(order) - 1; place > 0; --place) std::swap(order[place], order[between(0, place)]);
    return order;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tenun::test
