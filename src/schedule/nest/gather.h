#pragma once

#include "kernel/builder.h"

namespace tenun {

/// A load on a CPU in which each lane has its own offset: `base` plus its place.
struct Gather {
  int array = 0;
  kernel::Value base;    ///< A scalar of the index type.
  kernel::Value places;  ///< I32 if every offset fits that, and otherwise of the index type.
  kernel::Value mask = {};
  /// Unless it is zero, all places are below this, and the array has that many elements from `base` on.
  int64_t table_size = 0;
};

/// A gather instruction is slow. So a small table is loaded whole and its lanes are permuted, and places that turn out
/// to follow each other, as inside a padded image, are read as one vector.
kernel::Value write_gather(const Gather& gather);

}  // namespace tenun
