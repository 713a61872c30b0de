#pragma once

#include "schedule/schedule.h"

namespace tenun::cpu {

/// The schedule of matmuls and convolutions. A task owns a block of rows and columns. For each block of the
/// reduced axes it copies its share of both factors into scratch memory, which is where padding, windows and casts are
/// dealt with, and multiplies them one register tile at a time. The epilogue runs while the sums are still in cache.
Schedule choose_matmul_schedule(const Nest& nest, const Target& target);
kernel::Kernel write_matmul(const Nest& nest, const Schedule& schedule, const Target& target);

/// Whether the second factor already lies in memory as panels of `width` columns, and needs no copy.
bool is_packed(const Nest& nest, int64_t width);
/// Whether each row of the first factor already lies in memory as one run, and needs no copy.
bool is_direct(const Nest& nest);

}  // namespace tenun::cpu
