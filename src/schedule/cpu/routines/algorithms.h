#pragma once

#include "schedule/cpu/routines/routine_writer.h"

/// Each writes the work on one group of matrices.
namespace tenun::cpu {

void factor_lu(RoutineWriter& writer);
void factor_cholesky(RoutineWriter& writer);
void solve_in_stages(RoutineWriter& writer);
void factor_qr(RoutineWriter& writer);
void apply_reflections(RoutineWriter& writer);

}  // namespace tenun::cpu
