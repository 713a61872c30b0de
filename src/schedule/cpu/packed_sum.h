#pragma once

#include <optional>

#include "schedule/nest/nest.h"
#include "schedule/schedule.h"

namespace tenun::cpu {

/// A product of one row with weights that it unpacks from panels of words. Takes a panel's width at once, and all the
/// codes of a word, or of a small block. False for any other nest.
bool unroll_packed_words(const Nest& nest, Schedule& schedule);

/// A sum of `activation * (codes * scale)`, in which one scale serves all the steps that a schedule unrolls. Their sum
/// is then scaled once.
struct ScaledSum {
  TermId activation;
  TermId codes;
  TermId scale;
};

std::optional<ScaledSum> scaled_sum(const Nest& nest, const Schedule& schedule, const Reduction& reduction);

}  // namespace tenun::cpu
