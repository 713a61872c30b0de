#pragma once

#include "check/host_value.h"
#include "check/job.h"

namespace tenun::check {

/// How far two computations of one value lie apart, not counting elements that differ in their last bits.
struct Spread {
  double largest = 0;  ///< Of the differences between finite floats.
  double squares = 0;  ///< Their sum.
  int64_t jumps = 0;   ///< The other elements that differ: integers, infinities and NaNs.
  int64_t count = 0;   ///< All that differ.
  int64_t worst = 0;   ///< The row-major number of one that differs most.

  /// Whether one computation is no further from the other than rounding can take it, going by `noise`.
  bool is_within(const Spread& noise) const;
  void widen_to(const Spread& other);
};

Spread spread_between(const HostValue& a, const HostValue& b);

/// Finds out how much of a difference in a job's outputs can come from summing in another order. No bound on that is of
/// any use for a deep network, where a near tie may fall either way, or an optimizer divides noise by noise. So it is
/// measured: the job is run with the operands and results of its sums disturbed by well more than their rounding.
class Noise {
 public:
  Noise(Runner& runner, const Job& job);

  /// Runs another pair of opposite disturbances, so that a near tie falls each way. False once there are no more.
  bool measure_more();
  /// By the position of the output.
  const Spread& operator[](size_t output) const { return spreads_[output]; }

 private:
  std::vector<HostValue> run(double roundings);

  Runner& runner_;
  Job job_;
  size_t first_parameter_;
  size_t rounds_ = 0;
  std::vector<HostValue> undisturbed_;
  std::vector<Spread> spreads_;
};

}  // namespace tenun::check
