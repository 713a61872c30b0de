#include "schedule/nest/resize.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "platform/error.h"
#include "schedule/nest/mask_axes.h"

namespace tenun {
namespace {

using Kind = NestSizes::Kind;

/// The product of a nest's bounds stays below this, and so does any part of an index.
constexpr int64_t kMaxReach = int64_t{1} << 52;

bool is_term(const Index::Atom& atom) { return atom.variable >= kTermVariables; }
bool has_loose_bits(const Term& term) {
  return term.kind == Term::Kind::Constant && term.bits != 0 && size_of(term.dtype) >= 4;
}

/// Lists the numbers in the order in which `Resizer` takes them.
class Measurer {
 public:
  NestSizes run(const Nest& nest) && {
    add({nest.rank(), std::ssize(nest.arrays), std::ssize(nest.terms), std::ssize(nest.reductions)});
    for (const Axis& axis : nest.axes) {
      add({static_cast<int64_t>(axis.role)});
      number(axis.extent, Kind::Extent);
    }
    for (const auto& [space, dtype, elements] : nest.arrays) {
      add({static_cast<int64_t>(space), static_cast<int64_t>(dtype)});
      number(elements);
    }
    for (const Term& term : nest.terms) measure(term);
    for (const auto& [aggregate, factors, is_inner] : nest.reductions) {
      add({static_cast<int64_t>(aggregate), is_inner ? 1 : 0, std::ssize(factors)});
      words_.insert(words_.end(), factors.begin(), factors.end());
    }
    for (const auto& [array, index, value, condition] : nest.stores) {
      add({array, value, condition});
      measure(index);
    }
    sizes_.form = digest(std::as_bytes(std::span(words_)));
    return std::move(sizes_);
  }

 private:
  void add(std::initializer_list<int64_t> words) { words_.insert(words_.end(), words); }
  void number(int64_t value, Kind kind = Kind::Magnitude) {
    sizes_.numbers.push_back(value);
    sizes_.kinds.push_back(kind);
  }

  void measure(const Term& term) {
    add({static_cast<int64_t>(term.kind), static_cast<int64_t>(term.dtype), static_cast<int64_t>(term.op), term.source,
         std::ssize(term.operands), std::ssize(term.bounds),
         has_loose_bits(term) ? -1 : static_cast<int64_t>(term.bits)});
    words_.insert(words_.end(), term.operands.begin(), term.operands.end());
    if (has_loose_bits(term)) number(static_cast<int64_t>(term.bits), Kind::Bits);
    measure(term.index);
    for (const auto& [index, extent] : term.bounds) {
      measure(index);
      number(extent);
    }
  }

  /// Signs, and which steps are of one element, belong to the form.
  void measure(const Index& index) {
    add({std::ssize(index.summands()), std::clamp<int64_t>(index.constant(), -1, 1)});
    for (const auto& [atom, coefficient] : index.summands()) {
      add({atom.variable, std::clamp<int64_t>(coefficient, -2, 2)});
      if (atom.dividend) {
        add({atom.dividend->range().first < 0 ? 1 : 0});
        measure(*atom.dividend);
      }
      if (atom.dividend || is_term(atom)) number(atom.bound);
      number(std::abs(coefficient));
    }
    if (index.constant() != 0) number(std::abs(index.constant()));
  }

  std::vector<int64_t> words_;
  NestSizes sizes_;
};

/// Puts terms in the place of numbers. A stride that varies, times an axis, is a term that an index has as a variable.
class Resizer {
 public:
  Resizer(const Nest& nest, std::span<const Leeway> leeways) : nest_(nest), leeways_(leeways) {}

  std::optional<Nest> run() && {
    double points = 1;
    for (Axis& axis : nest_.axes) {
      const Number extent = next(axis.extent);
      axis = {extent.leeway.most, axis.role, extent.term};
      points *= static_cast<double>(axis.extent);
    }
    for (kernel::Array& array : nest_.arrays) {
      if (!next(array.elements).leeway.is_fixed()) array.elements = 0;
    }
    for (TermId id = 0; id < old_terms_; ++id) {
      Term term = resized(nest_.terms[id]);
      nest_.terms[id] = std::move(term);
    }
    for (Store& store : nest_.stores) store.index = resized(store.index);
    if (taken_ != leeways_.size()) throw InternalError("a nest has {} sizes, not {}", taken_, leeways_.size());
    nest_.arrays.push_back({kernel::Space::Input, DType::I64});
    nest_.is_resizable = true;
    return is_sound_ && points < kMaxReach ? std::optional(std::move(nest_)) : std::nullopt;
  }

 private:
  struct Number {
    Leeway leeway;
    TermId term = kNoTerm;  ///< Unless it is fixed: the number divided by its step.
  };

  TermId apply(Op op, DType dtype, std::vector<TermId> operands) {
    return nest_.add({Term::Kind::Compute, dtype, op, std::move(operands)});
  }
  TermId term_of(Index index) {
    return nest_.add({.kind = Term::Kind::Position, .dtype = DType::I64, .index = std::move(index)});
  }
  static Index variable(TermId term, int64_t most) { return Index::variable(kTermVariables + term, most + 1); }

  Number next(int64_t present) {
    const Leeway leeway = leeways_[taken_++];
    if (!leeway.admits(present)) throw InternalError("the size {} is outside its leeway", present);
    if (leeway.is_fixed()) return {leeway};
    const auto table = static_cast<int>(nest_.arrays.size());
    return {leeway, nest_.add({.kind = Term::Kind::Load, .dtype = DType::I64, .source = table, .index = slots_++})};
  }

  static Index value_of(const Number& number) {
    const auto [least, most, step] = number.leeway;
    return number.term == kNoTerm ? Index(most) : variable(number.term, most / step) * step;
  }

  Term resized(Term term) {
    if (has_loose_bits(term)) {
      const TermId bits = next(static_cast<int64_t>(term.bits)).term;
      if (bits == kNoTerm) return term;
      return {Term::Kind::Compute,
              term.dtype,
              Op::Bitcast,
              {size_of(term.dtype) == 4 ? apply(Op::Cast, DType::U32, {bits}) : bits}};
    }
    term.index = resized(term.index);
    for (const auto& [old_index, old_extent] : std::exchange(term.bounds, {})) {
      const Index index = resized(old_index);
      const Number extent = next(old_extent);
      term.bounds.push_back({index, extent.leeway.most});
      if (extent.term != kNoTerm) term.bounds.push_back({value_of(extent) - 1 - index, extent.leeway.most});
    }
    return term;
  }

  Index resized(const Index& index) {
    Index sum;
    for (const auto& [atom, coefficient] : index.summands()) {
      // A variable for a term is not negative. Only a quotient could be.
      const bool may_be_negative = atom.dividend && atom.dividend->range().first < 0;
      const Index part = resized(atom, may_be_negative);
      const Number factor = next(std::abs(coefficient));
      const auto [least, most, step] = factor.leeway;
      const int64_t reach = std::max(part.range().second, -part.range().first);
      is_sound_ = is_sound_ && reach < kMaxReach / most && (factor.term == kNoTerm || !may_be_negative);
      if (!is_sound_) continue;
      const Index product =
          factor.term == kNoTerm
              ? part * most
              : variable(apply(Op::Mul, DType::I64, {term_of(part), factor.term}), reach * (most / step)) * step;
      sum = coefficient > 0 ? sum + product : sum - product;
    }
    if (index.constant() == 0) return sum;
    return sum + value_of(next(std::abs(index.constant()))) * (index.constant() > 0 ? 1 : -1);
  }

  Index resized(const Index::Atom& atom, bool may_be_negative) {
    if (is_term(atom)) return Index::variable(atom.variable, next(atom.bound).leeway.most);
    if (!atom.dividend) return Index::variable(atom.variable, nest_.axes[atom.variable].extent);
    const Index dividend = resized(*atom.dividend);
    const Number divisor = next(atom.bound);
    if (divisor.term == kNoTerm) return dividend / divisor.leeway.most;
    is_sound_ = is_sound_ && !may_be_negative;
    return variable(apply(Op::Div, DType::I64, {term_of(dividend), term_of(value_of(divisor))}),
                    dividend.range().second);
  }

  Nest nest_;
  TermId old_terms_ = static_cast<TermId>(nest_.terms.size());
  std::span<const Leeway> leeways_;
  size_t taken_ = 0;
  int64_t slots_ = 0;
  bool is_sound_ = true;
};

}  // namespace

NestSizes sizes_of(const Nest& nest) { return Measurer().run(nest); }

Leeway widen(const Leeway& before, int64_t number, Kind kind, const Target& target, int64_t headroom) {
  constexpr int64_t kMinBound = 8;
  constexpr int64_t kWidestVector = 8;
  if (kind == Kind::Bits) return {INT64_MIN, INT64_MAX};
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(number, kMinBound)));
  if (!target.is_gpu()) return {0, std::max(before.most, std::min(power, kMaxReach / headroom) * headroom)};
  if (kind == Kind::Extent) return {power == kMinBound ? 0 : power / 2 + 1, power};
  // Strides that have kept vectors aligned so far are expected to go on so.
  return {0, std::max(before.most, 8 * power),
          std::gcd(std::gcd(before.is_fixed() ? before.most : before.step, number), kWidestVector)};
}

std::optional<Nest> make_resizable(const Nest& nest, std::span<const Leeway> leeways, const Target& target) {
  if (!target.has_64_bit_integers || std::ssize(nest.arrays) >= target.max_arguments) return std::nullopt;
  std::optional<Nest> result = Resizer(nest, leeways).run();
  if (!result || !target.is_gpu()) return result;
  constexpr int64_t kMaxWaste = 8;
  const std::vector<int> axes = row_major(nest.rank());
  if (result->points(axes) / kMaxWaste > nest.points(axes)) return std::nullopt;
  mask_axes(*result);
  return result;
}

}  // namespace tenun
