#include "schedule/cpu/packed_sum.h"

#include <algorithm>
#include <numeric>

#include "schedule/nest/accesses.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int64_t kMaxCodes = 32;
constexpr int64_t kPanel = 64;
constexpr int64_t kMaxVectors = 8;
constexpr int kHalfBits = 16;
constexpr int kMaxCodeBits = 8;

/// The width of the field that the term shifts down from the top of an I32, if it converts such a one.
std::optional<int> field_bits(const Nest& nest, const Term& term) {
  if (term.kind != Term::Kind::Compute || term.op != Op::Cast) return std::nullopt;
  const Term& field = nest.terms[term.operands[0]];
  if (field.op != Op::Shr || field.dtype != DType::I32) return std::nullopt;
  const Term& distance = nest.terms[field.operands[1]];
  if (distance.kind != Term::Kind::Constant) return std::nullopt;
  const int64_t bits = 2 * kHalfBits - Scalar{DType::I32, distance.bits}.to_integer();
  return bits > 0 && bits <= kMaxCodeBits ? std::optional<int>(bits) : std::nullopt;
}

/// Whether the term is such a field, perhaps less its zero. Only with so small a factor does a sum stay in range
/// before it is scaled.
bool is_code(const Nest& nest, TermId id) {
  const Term& term = nest.terms[id];
  if (term.op == Op::Sub) return is_code(nest, term.operands[0]) && nest.terms[term.operands[1]].op == Op::Cast;
  return field_bits(nest, term).has_value();
}

}  // namespace

bool unroll_packed_words(const Nest& nest, Schedule& schedule) {
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  if (reduced.size() < 2 || nest.has_runtime_sizes || nest.axes[reduced.back()].extent > kMaxCodes) return false;
  const int column = schedule.vector_axis;
  const auto has_words = [&](const Term* load) {
    return panel_width(load->index, column) % kPanel == 0 && !load->index.depends_on(reduced.back());
  };
  if (std::ranges::none_of(loads_of(nest, nest.all_factors()), has_words)) return false;
  // The outermost axis counts blocks.
  int64_t room = kMaxCodes;
  for (auto axis = reduced.rbegin(); axis + 1 != reduced.rend(); ++axis) {
    const int64_t extent = nest.axes[*axis].extent;
    schedule.unroll[*axis] = std::gcd(extent, room);
    room = schedule.unroll[*axis] == extent ? room / extent : 1;
  }
  const int64_t vectors = std::min(kPanel / schedule.lanes, kMaxVectors);
  schedule.unroll[column] = std::gcd<int64_t, int64_t>(nest.axes[column].extent / schedule.lanes, vectors);
  return true;
}

std::optional<ScaledSum> ScaledSum::find(const Nest& nest, const Schedule& schedule, const Reduction& reduction) {
  if (reduction.aggregate != Aggregate::Sum || reduction.factors.size() != 2 || reduction.over != Role::Reduced)
    return std::nullopt;
  const Term& weight = nest.terms[reduction.factors[1]];
  if (weight.op != Op::Mul || weight.dtype != DType::F32 || !is_code(nest, weight.operands[0])) return std::nullopt;
  std::vector<int> unrolled = nest.axes_with(Role::Reduced);
  if (std::ranges::count(unrolled, schedule.vector_axis) > 0) return std::nullopt;
  std::erase_if(unrolled, [&](int axis) { return schedule.unroll[axis] == 1; });
  if (unrolled.empty() || varies(nest, {weight.operands[1]}, unrolled)) return std::nullopt;
  return ScaledSum(nest, reduction.factors[0], weight.operands[0], weight.operands[1]);
}

void ScaledSum::add(LoopWriter& writer, std::vector<Site>& points, const std::vector<Value>& totals) const {
  kernel::Builder& builder = writer.builder();
  const size_t steps = points.size() / totals.size();
  std::vector<Value> parts(totals.size());
  for (size_t site = 0; site < totals.size(); ++site)
    parts[site] = sum_by_dots(writer, std::span(points).subspan(site * steps, steps));
  const bool has_dots = std::ranges::all_of(parts, [](Value part) { return static_cast<bool>(part); });
  for (size_t step = 0; step < steps && !has_dots; ++step) {
    for (size_t site = 0; site < totals.size(); ++site) {
      Site& point = points[site * steps + step];
      const Value activation = builder.cast(writer.evaluate(activation_, point), DType::F32);
      const Value codes = writer.evaluate(code_, point);
      parts[site] = step == 0 ? activation * codes : builder.fma(activation, codes, parts[site]);
    }
  }
  for (size_t site = 0; site < totals.size(); ++site) {
    const Value scale = writer.evaluate(scale_, points[site * steps]);
    builder.write(totals[site], builder.fma(parts[site], scale, builder.read(totals[site])));
  }
}

std::optional<std::array<Value, 2>> ScaledSum::pairs_at(LoopWriter& writer, Site& step, Site& next) const {
  kernel::Builder& builder = writer.builder();
  const Term& activation = nest_->terms[activation_];
  const std::optional<int> bits = field_bits(*nest_, nest_->terms[code_]);
  if (!bits || activation.op != Op::Cast) return std::nullopt;
  const Term& shorts = operand(activation, 0);
  const Term& raised = operand(operand(nest_->terms[code_], 0), 0);
  const bool loads_shorts = shorts.kind == Term::Kind::Load && shorts.dtype == DType::I16 && shorts.bounds.empty();
  if (!loads_shorts || raised.op != Op::Shl) return std::nullopt;

  const Index place = writer.at(shorts.index, step);
  const bool are_neighbours = writer.at(shorts.index, next) == place + 1;
  const bool is_broadcast = writer.evaluate(activation.operands[0], step).type.lanes == 1;
  const Value words = writer.evaluate(raised.operands[0], step);
  const std::optional<Scalar> lower = builder.as_constant(writer.evaluate(raised.operands[1], step));
  const std::optional<Scalar> upper = builder.as_constant(writer.evaluate(raised.operands[1], next));
  if (!are_neighbours || !is_broadcast || !lower || !upper || words.type.lanes != step.lanes) return std::nullopt;
  const int64_t distance = upper->to_integer();
  const bool lie_in_halves =
      distance >= 0 && distance + *bits <= kHalfBits && lower->to_integer() == distance + kHalfBits;
  if (!lie_in_halves || writer.at(operand(raised, 0).index, step) != writer.at(operand(raised, 0).index, next) ||
      operand(raised, 0).kind != Term::Kind::Load || !operand(raised, 0).bounds.empty()) {
    return std::nullopt;
  }
  const Value codes = builder.split_lanes(words, DType::I16) << static_cast<int>(distance) >> (kHalfBits - *bits);
  return std::array{builder.load(shorts.source, writer.value_of(place), 2), codes};
}

Value ScaledSum::sum_by_dots(LoopWriter& writer, std::span<Site> steps) const {
  kernel::Builder& builder = writer.builder();
  const auto dot = builder.target().matmul_instruction(DType::I16, DType::I16, DType::I32);
  if (!dot || dot->n != steps[0].lanes || steps.size() % 2 != 0 || std::ssize(steps) > kMaxCodes) return {};
  Value sums = builder.constant({DType::I32, 0}, dot->n);
  for (size_t step = 0; step < steps.size(); step += 2) {
    const auto pairs = pairs_at(writer, steps[step], steps[step + 1]);
    if (!pairs) return {};
    sums = builder.dot((*pairs)[0], (*pairs)[1], sums);
  }
  return builder.cast(sums, DType::F32);
}

}  // namespace tenun::cpu
