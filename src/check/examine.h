#pragma once

#include <optional>
#include <string>

#include "check/job.h"

namespace tenun::check {

/// Something amiss with a node.
struct Finding {
  NodeId node = 0;
  std::string details;  ///< A few lines for the user.
};

/// Which elements of large values are compared. Values of one shape get the same, so that a fault that one job shows is
/// found again in a part of it.
struct Sampling {
  uint64_t seed = 0;
  int64_t effort = 1;
};

/// The first node that the device gets wrong, given the `outputs` that it has made of the job. A witness is checked
/// step by step against the oracle, in samples; then all of the outputs are compared with the witness's.
std::optional<Finding> find_difference(Runner& runner, const Job& job, std::span<const Stored> outputs,
                                       Sampling sampling);

/// The largest error of a float that has been compared in this process, as a share of the largest right one that was
/// sampled from the same value.
double largest_error();

/// Follows a NaN in the outputs back to the node that made it from numbers, or that read it from an input.
std::optional<Finding> find_nan(Runner& runner, const Job& job, std::span<const Stored> outputs);

}  // namespace tenun::check
