#pragma once

#include <functional>
#include <vector>

#include "passes/plan.h"

namespace tenun {

/// How a plan's steps form stages, and the places between them where a run may stop. Each place is a count of stages.
struct StageCuts {
  struct Steps {
    size_t first = 0;
    size_t count = 0;
  };

  std::vector<Steps> steps;    ///< By stage.
  std::vector<size_t> pauses;  ///< Ascending. Where Ctrl-C is heeded.
  size_t checked = 0;          ///< After these, the preconditions are known.
  size_t harmless = 0;         ///< These overwrite no input.
  double work = 0;             ///< Of all stages, roughly, as multiply-adds of a matmul.
};

/// A preparing step is a stage of its own, and so is each one that `runs_alone`.
StageCuts cut_into_stages(const Plan& plan, const Target& target, const std::function<bool(size_t)>& runs_alone);

}  // namespace tenun
