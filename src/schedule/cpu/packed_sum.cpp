#include "schedule/cpu/packed_sum.h"

#include <algorithm>
#include <numeric>

#include "schedule/nest/accesses.h"

namespace tenun::cpu {
namespace {

constexpr int64_t kMaxCodes = 32;
constexpr int64_t kVectors = 4;

/// Whether the term is a small integer that was shifted out of a word, perhaps less its zero. Only with such a factor
/// does a sum stay in range before it is scaled.
bool is_code(const Nest& nest, TermId id) {
  const Term& term = nest.terms[id];
  if (term.kind != Term::Kind::Compute) return false;
  if (term.op == Op::Sub) return is_code(nest, term.operands[0]) && nest.terms[term.operands[1]].op == Op::Cast;
  return term.op == Op::Cast && nest.terms[term.operands[0]].op == Op::Shr;
}

}  // namespace

bool unroll_packed_words(const Nest& nest, Schedule& schedule) {
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  if (reduced.size() < 2 || nest.has_runtime_sizes || nest.axes[reduced.back()].extent > kMaxCodes) return false;
  const int column = schedule.vector_axis;
  const auto has_words = [&](const Term* load) {
    return panel_width(load->index, column) % (kVectors * schedule.lanes) == 0 &&
           !load->index.depends_on(reduced.back());
  };
  if (std::ranges::none_of(loads_of(nest, nest.all_factors()), has_words)) return false;
  const int words = reduced[reduced.size() - 2];
  const int64_t codes = nest.axes[reduced.back()].extent;
  schedule.unroll[reduced.back()] = codes;
  if (reduced.size() > 2)
    schedule.unroll[words] = std::gcd<int64_t, int64_t>(nest.axes[words].extent, kMaxCodes / codes);
  schedule.unroll[column] = std::gcd<int64_t, int64_t>(nest.axes[column].extent / schedule.lanes, kVectors);
  return true;
}

std::optional<ScaledSum> scaled_sum(const Nest& nest, const Schedule& schedule, const Reduction& reduction) {
  if (reduction.aggregate != Aggregate::Sum || reduction.factors.size() != 2 || reduction.over != Role::Reduced)
    return std::nullopt;
  const Term& weight = nest.terms[reduction.factors[1]];
  if (weight.op != Op::Mul || weight.dtype != DType::F32 || !is_code(nest, weight.operands[0])) return std::nullopt;
  std::vector<int> unrolled = nest.axes_with(Role::Reduced);
  if (std::ranges::count(unrolled, schedule.vector_axis) > 0) return std::nullopt;
  std::erase_if(unrolled, [&](int axis) { return schedule.unroll[axis] == 1; });
  if (unrolled.empty() || varies(nest, {weight.operands[1]}, unrolled)) return std::nullopt;
  return ScaledSum{reduction.factors[0], weight.operands[0], weight.operands[1]};
}

}  // namespace tenun::cpu
