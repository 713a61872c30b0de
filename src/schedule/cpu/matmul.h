#pragma once

#include "schedule/cpu/matmul_form.h"
#include "schedule/schedule.h"

namespace tenun::cpu {

/// The schedule of matmuls and convolutions. A task owns a block of rows and columns. For each block of the
/// reduced axes it copies its share of both factors into scratch memory, which is where padding, windows and casts are
/// dealt with, and multiplies them one register tile at a time. The epilogue runs while the sums are still in cache.
///
/// The candidates all have the same blocks of the reduced axes, so the tuner's choice changes no bit of a result.
std::vector<Schedule> matmul_schedules(const MatmulForm& form, const Target& target);
kernel::Kernel write_matmul(const MatmulForm& form, const Schedule& schedule, const Target& target);

}  // namespace tenun::cpu
