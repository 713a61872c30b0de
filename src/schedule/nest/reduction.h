#pragma once

#include "schedule/nest/loops.h"

namespace tenun {

/// The term that stands for the result of one of the nest's reductions.
TermId result_of(const Nest& nest, const Reduction& reduction);

DType accumulator_type(const Nest& nest, const Reduction& reduction);

/// A new variable that holds the reduction's identity in each lane.
kernel::Value start_total(LoopWriter& writer, const Nest& nest, const Reduction& reduction, int lanes);

/// The total with the reduction's factors at one more point.
kernel::Value accumulate(LoopWriter& writer, const Reduction& reduction, kernel::Value total, Site& point);

/// Each lane aggregates the lanes up to and with its own. Each upper half takes in the last lane of the half below it,
/// as in Sklansky's adder, so sums of terms that are not negative never decrease.
kernel::Value scan_lanes(Aggregate aggregate, kernel::Value vector);

}  // namespace tenun
