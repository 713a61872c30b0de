#pragma once

#include "passes/graph/expression.h"

/// Radix sort and selection out of plain primitives, for devices without kernels of their own for those.
namespace tenun::sorts {

/// A matrix of U32 or U64 keys, of which only the lowest `bits` are used.
struct NaturalKeys {
  Expr keys;
  int bits = 0;
};

/// How often either algorithm passes over such keys.
int radix_passes(int bits);

/// The I32 positions of each row's keys in ascending order. The keys have at most 32 bits.
Expr order_by_digits(NaturalKeys natural);

/// For each row, the I32 position of the key with this I32 rank, which is a scalar or a column.
Expr select_by_digits(NaturalKeys natural, Expr rank);

}  // namespace tenun::sorts
