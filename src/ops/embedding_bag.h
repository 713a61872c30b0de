#pragma once

#include "record/tensor.h"

/// Rows of a table, combined in bags of consecutive indices. An empty bag gives zeros.
namespace tenun::ops {

struct Bags {
  enum class Mode : uint8_t { Sum, Mean, Max };

  Tensor indices;  ///< A vector.
  Mode mode = Mode::Sum;
  Tensor weights = {};   ///< A factor for each index, or absent.
  int64_t skipped = -1;  ///< A row that counts for nothing.
};

/// What the backward pass needs. All are I64.
struct BagContents {
  Tensor owners;   ///< For each index, its bag.
  Tensor sizes;    ///< For each bag, the indices that count.
  Tensor winners;  ///< With Max, the row that each element of the result came from. Otherwise absent.
};

struct Bagged {
  Tensor output;
  BagContents contents;
};

/// `starts` ascends from zero, and has an entry for each of the `count` bags and perhaps one for the end of the last.
Bagged embedding_bag(const Tensor& table, const Bags& bags, const Tensor& starts, int64_t count);
Tensor embedding_bag_backward(const Tensor& gradient, int64_t rows, const Bags& bags, const BagContents& contents);
Tensor embedding_bag_weights_backward(const Tensor& gradient, const Tensor& table, const Bags& bags,
                                      const Tensor& owners);

/// `table` with each row at `indices` shrunk to the norm `limit`, if it is longer.
Tensor limit_rows(const Tensor& table, const Tensor& indices, double limit, double order);

}  // namespace tenun::ops
