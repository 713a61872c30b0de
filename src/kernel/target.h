#pragma once

#include <cstdint>

#include "graph/dtype.h"

namespace tenun {

/// A device's abilities, which passes and schedules consult in place of its name.
struct Target {
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  bool has_fma = false;
  int64_t threads = 1;  ///< Tasks that run at once.
  int64_t level2_bytes = int64_t{512} << 10;

  /// Types narrower than 32 bits get no more lanes, since they are mostly widened.
  int lanes(DType dtype) const { return static_cast<int>(vector_bytes / (size_of(dtype) == 8 ? 8 : 4)); }
};

}  // namespace tenun
