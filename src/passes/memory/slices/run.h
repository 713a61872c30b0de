#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "passes/plan.h"

namespace tenun::slices {

/// Steps of a plan, each with an axis that is cut into the same number of equal units. Unit `u` of one step needs only
/// unit `u` of the earlier ones, so all of them can finish some units before any begins the next.
struct Run {
  struct Member {
    size_t step = 0;
    int axis = 0;
  };

  /// How the members use an allocation.
  struct Use {
    int steps = 0;
    int arguments = 0;
    bool is_written = false;
    double min_bytes = HUGE_VAL;  ///< That one access touches in all.
    double repeated_bytes = 0;    ///< That are touched again in each unit.
    /// If not zero, element `e` is touched only in unit `e / stride % units`.
    int64_t stride = 0;
    int64_t element_bytes = 0;
  };

  std::vector<Member> members;
  int64_t units = 0;
  std::map<int, Use> uses = {};
};

/// The run with one more step, unless slices would then change a result, or each need a kernel of its own.
std::optional<Run> extended(const Plan& plan, const Run& run, Run::Member member);

/// The members' steps for each `size` units in turn. The `local` allocations, which no other step uses and which have a
/// stride, shrink to one slice.
std::vector<Plan::Step> write_slices(Plan& plan, const Run& run, int64_t size, const std::vector<int>& local);

}  // namespace tenun::slices
