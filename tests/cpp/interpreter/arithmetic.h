#pragma once

#include <array>
#include <cstdint>

#include "graph/op.h"

namespace tenun::test {

/// One instruction on `count` elements, each of which is held as Scalar::bits.
struct Operation {
  uint64_t* result;
  std::array<const uint64_t*, 3> operands;
  int64_t count;
};

/// A native primitive whose first operand has the type `from`. Throws Fault in a case that is undefined.
void compute(Op op, DType from, DType to, const Operation& operation);

void multiply_add(DType dtype, bool rounds_once, const Operation& operation);

}  // namespace tenun::test
