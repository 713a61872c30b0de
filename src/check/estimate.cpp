#include "check/estimate.h"

#include <array>
#include <limits>

#include "graph/evaluate.h"

namespace tenun::check {
namespace {

/// A driver may take anything smaller for zero.
double min_normal(DType dtype) {
  return dtype == DType::F64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}
double greatest(DType dtype) {
  return dtype == DType::F64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
}

/// How far a device may be from the host's result, in roundings.
double roundings_of(Op op) {
  if (op == Op::Add || op == Op::Sub || op == Op::Mul) return 2;
  if (op == Op::Div || op == Op::Sqrt) return 6;
  return op == Op::Pow || (op >= Op::Exp && op <= Op::Erf) ? 16 : 0;
}

/// Whether the results at the corners of the operands' ranges bound all those within.
bool is_bounded_by_corners(Op op, std::span<const Estimate> operands) {
  const Estimate& first = operands.front();
  const Estimate& last = operands.back();
  if (op == Op::Bitcast || op == Op::Rem) return false;
  if (is_integer(first.value.dtype)) return op == Op::Max || op == Op::Min || is_comparison(op);
  if (op == Op::Sin || op == Op::Cos) return first.high - first.low < 1e-4;
  if (op == Op::Pow) return first.low > 0 || first.high < 0 || last.low > 0;
  return op != Op::Div || last.is_exact() || last.low > 0 || last.high < 0;
}

/// The points of a range at which a primitive takes its extremes: both ends, and zero.
struct Corners {
  std::array<Scalar, 3> points;
  int count = 1;
};

Corners corners_of(const Estimate& x) {
  const DType dtype = x.value.dtype;
  Corners corners{{x.value}};
  if (!x.is_exact()) corners = {{Scalar::from_double(dtype, x.low), Scalar::from_double(dtype, x.high)}, 2};
  const bool reaches_zero = x.low < min_normal(dtype) && x.high > -min_normal(dtype);
  if (reaches_zero && x.low != 0 && x.high != 0) corners.points[corners.count++] = Scalar::from_double(dtype, 0);
  return corners;
}

void include(Estimate& range, double number) {
  range.unknown = range.unknown || std::isnan(number) != std::isnan(range.low);
  range.low = std::min(range.low, number);
  range.high = std::max(range.high, number);
}

Estimate select(const Estimate& condition, const Estimate& a, const Estimate& b) {
  Estimate result = condition.value.bits != 0 ? a : b;
  if (condition.is_exact()) return result;
  result.unknown = a.unknown || b.unknown || (a.value != b.value && !is_float(a.value.dtype));
  for (const double end : {a.low, a.high, b.low, b.high}) include(result, end);
  return result;
}

Estimate around(DType dtype, double middle, double error) {
  return {Scalar::from_double(dtype, middle), middle - error, middle + error};
}

}  // namespace

double roundoff(DType dtype) {
  if (is_half(dtype)) return dtype == DType::F16 ? 0x1p-11 : 0x1p-8;
  return dtype == DType::F32 ? 0x1p-24 : 0x1p-53;
}

bool Estimate::allows(Scalar result) const {
  if (unknown || result == value) return true;
  const double number = result.to_double();
  if (!is_float(value.dtype)) return low < high && number >= low && number <= high;
  if (std::isnan(number)) return std::isnan(low);
  return number >= low - min_normal(value.dtype) && number <= high + min_normal(value.dtype);
}

Estimate apply(Op op, DType result, std::span<const Estimate> operands) {
  if (op == Op::Select) return select(operands[0], operands[1], operands[2]);
  const Estimate& a = operands.front();
  const Estimate& b = operands.back();
  const auto at = [&](Scalar x, Scalar y) {
    const std::array arguments = {x, y};
    return evaluate(op, result, std::span(arguments).first(operands.size()));
  };
  Estimate range{at(a.value, b.value)};
  const bool are_exact = a.is_exact() && b.is_exact();
  if (a.unknown || b.unknown || (!are_exact && !is_bounded_by_corners(op, operands))) {
    return Estimate::anything(range.value);
  }
  const Corners xs = corners_of(a);
  const Corners ys = operands.size() == 1 ? Corners{} : corners_of(b);
  for (int corner = 0; xs.count * ys.count > 1 && op != Op::Bitcast && corner < xs.count * ys.count; ++corner) {
    include(range, at(xs.points[corner % xs.count], ys.points[corner / xs.count]).to_double());
  }
  if ((op == Op::Eq || op == Op::Ne) && !are_exact && a.low <= b.high && b.low <= a.high) return {range.value, 0, 1};
  if (is_float(result)) {
    const double error = roundings_of(op) * roundoff(result);
    if (std::isfinite(range.low)) range.low -= error * std::abs(range.low);
    if (std::isfinite(range.high)) range.high += error * std::abs(range.high);
  }
  return range;
}

Total::Total(Aggregate aggregate, DType dtype, int64_t longest_run, double term_error)
    : aggregate_(aggregate),
      dtype_(dtype),
      longest_run_(longest_run),
      term_error_(term_error),
      total_(identity(aggregate, is_float(dtype) ? DType::F64 : dtype)) {}

void Total::add(Scalar term) {
  if (is_float(dtype_) && aggregate_ == Aggregate::Sum) return add(term.to_double());
  total_ = evaluate(combiner(aggregate_), total_.dtype, std::array{total_, cast(term, total_.dtype)});
  if (aggregate_ == Aggregate::Product && term.to_double() != 0) {
    const double exponent = std::log2(std::abs(term.to_double()));
    (exponent > 0 ? doublings_ : halvings_) += std::abs(exponent);
  }
  ++count_;
}

Estimate Total::result() const {
  if (is_float(dtype_) && aggregate_ == Aggregate::Sum) return sum();
  if (is_float(dtype_) && aggregate_ == Aggregate::Product) return product();
  return {cast(total_, dtype_)};
}

/// Roundings mostly cancel, and then grow as the root of their number. Those of like terms all go one way, and add up
/// to the classical bound on the partial sums.
Estimate Total::sum() const {
  const auto count = static_cast<double>(count_);
  const auto run = static_cast<double>(std::min(count_, longest_run_));
  if (std::isnan(sum_)) return {Scalar::from_double(dtype_, sum_)};
  if (!(magnitude_ < greatest(dtype_) / 64)) return Estimate::anything(Scalar::from_double(dtype_, sum_));
  const double flushed = count * min_normal(dtype_) / roundoff(dtype_);
  const double rounded = roundoff(dtype_) * ((8 + 2 * std::sqrt(run)) * magnitude_ + run * peak_);
  return around(dtype_, sum_ + lost_, rounded + term_error_ * magnitude_ + flushed);
}

/// In another order, the large factors may overflow before the small ones come, or the other way round.
Estimate Total::product() const {
  const double total = total_.to_double();
  if (!std::isfinite(total) || !(std::max(doublings_, halvings_) < -std::log2(min_normal(dtype_)))) {
    return Estimate::anything(cast(total_, dtype_));
  }
  return around(dtype_, total, 4 * roundoff(dtype_) * static_cast<double>(count_) * std::abs(total));
}

}  // namespace tenun::check
