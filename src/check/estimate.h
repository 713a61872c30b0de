#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "graph/node.h"

namespace tenun::check {

/// The relative error of one rounding. Integers up to its reciprocal are exact.
double roundoff(DType dtype);
/// That of a product of two factors that are rounded to TF32.
inline constexpr double kTf32ProductError = 0x1p-10 + 0x1p-22;

/// An element as the host computes it, and the range in which any correct device gives it.
struct Estimate {
  Scalar value;
  double low = value.to_double();
  double high = low;
  bool unknown = false;  ///< Rounding may have led anywhere, as past a pole.

  static Estimate anything(Scalar value) { return {.value = value, .unknown = true}; }
  bool is_exact() const { return !unknown && !(low < high); }
  bool allows(Scalar result) const;
};

/// An elementwise primitive. Where the ranges of its operands span a jump, as at a near tie, it allows both sides.
Estimate apply(Op op, DType result, std::span<const Estimate> operands);

/// Aggregates exact terms, and bounds the error of doing so in any order in the terms' own type.
class Total {
 public:
  /// A device adds no more than `longest_run` terms one after the other. It may have each term of a sum of floats wrong
  /// by the share `term_error`.
  Total(Aggregate aggregate, DType dtype, int64_t longest_run, double term_error = 0);

  void add(Scalar term);
  /// For a sum of floats.
  void add(double term) {
    const double sum = sum_ + term;
    lost_ += std::abs(sum_) >= std::abs(term) ? sum_ - sum + term : term - sum + sum_;
    sum_ = sum;
    magnitude_ += std::abs(term);
    peak_ = std::max(peak_, std::abs(sum));
    ++count_;
  }

  Estimate result() const;

 private:
  Estimate sum() const;
  Estimate product() const;

  Aggregate aggregate_;
  DType dtype_;
  int64_t longest_run_;
  double term_error_;
  int64_t count_ = 0;
  Scalar total_;  ///< Of all but sums of floats.
  double sum_ = 0;
  double lost_ = 0;       ///< What rounding has taken from `sum_`.
  double magnitude_ = 0;  ///< The sum of the sizes of the terms.
  double peak_ = 0;       ///< The largest partial sum.
  double doublings_ = 0;  ///< Of a product, by its factors above one.
  double halvings_ = 0;
};

}  // namespace tenun::check
