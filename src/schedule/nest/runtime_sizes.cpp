#include "schedule/nest/runtime_sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "schedule/nest/mask_axes.h"

namespace tenun {
namespace {

/// The points of a nest at its bounds stay below this, and so does any part of an index.
constexpr double kMaxReach = 0x1p54;
/// The far bound of strides and offsets.
constexpr int64_t kMaxOffset = int64_t{1} << 44;
/// That of extents, which lets a bounds check compare in 32 bits.
constexpr int kExtentBits = 24;

bool has_symbols(const Index& index) {
  const auto has_symbol = [](const Index::Summand& summand) {
    const auto& [atom, coefficient] = summand;
    return coefficient.is_symbolic() || atom.bound.is_symbolic() || (atom.dividend && has_symbols(*atom.dividend));
  };
  return index.constant().is_symbolic() || std::ranges::any_of(index.summands(), has_symbol);
}

enum class Bounds : uint8_t { Far, Near, Exact };

/// Puts terms in the place of symbols. A symbolic stride times an axis is a term, which the index then has as a
/// variable. Such variables are never negative, so signs are guarded and kept in the index.
class SizeLoader {
 public:
  SizeLoader(const Nest& nest, Bounds bounds) : nest_(nest), bounds_(bounds) {}

  /// Nothing if the bounds are so far that indices might overflow.
  std::optional<std::pair<Nest, Sizes>> run() && {
    const auto old_terms = static_cast<TermId>(nest_.terms.size());
    convert_axes();
    for (TermId id = 0; id < old_terms; ++id) {
      Term term = converted(nest_.terms[id]);
      nest_.terms[id] = std::move(term);
    }
    for (Store& store : nest_.stores) store.index = converted(store.index);
    if (!fits_) return std::nullopt;
    nest_.has_runtime_sizes = !sizes_.empty();
    if (nest_.has_runtime_sizes) nest_.arrays.push_back({kernel::Space::Input, DType::I64});
    return std::pair(std::move(nest_), std::move(sizes_));
  }

 private:
  bool varies(Size size) const { return size.is_symbolic() && bounds_ != Bounds::Exact; }

  /// A guarded bound on a size that is not negative.
  int64_t bound(Size size, int64_t far) const {
    constexpr int64_t kNearest = 8;
    if (!varies(size)) return size;
    int64_t limit = bounds_ == Bounds::Far ? far : kNearest;
    while (limit < size.present()) limit *= bounds_ == Bounds::Far ? 16 : 2;
    guard(size <= limit);
    return limit;
  }

  void convert_axes() {
    double room = kMaxReach;
    int varying = 0;
    for (const Axis& axis : nest_.axes) {
      if (varies(axis.extent)) ++varying;
      room /= varies(axis.extent) ? 1 : static_cast<double>(axis.extent);
    }
    const int bits = std::clamp(std::ilogb(room) / std::max(varying, 1), 0, kExtentBits);
    double points = 1;
    for (Axis& axis : nest_.axes) {
      if (varies(axis.extent)) {
        axis.size = term_for(axis.extent);
        // Coarse, so that few sizes get schedules of their own.
        axis.estimate = int64_t{1} << (std::bit_width<uint64_t>(axis.extent.estimate()) & ~1);
      }
      axis.extent = bound(axis.extent, int64_t{1} << bits);
      points *= static_cast<double>(axis.extent);
    }
    fits_ = points <= kMaxReach || bounds_ == Bounds::Exact;
  }

  TermId add(Term term) {
    const auto found = std::ranges::find(nest_.terms, term);
    return found == nest_.terms.end() ? nest_.add(std::move(term)) : static_cast<TermId>(found - nest_.terms.begin());
  }

  TermId apply(Op op, Index first, TermId second) {
    const TermId position = add({.kind = Term::Kind::Position, .dtype = DType::I64, .index = std::move(first)});
    return add({Term::Kind::Compute, DType::I64, op, {position, second}});
  }

  TermId term_for(Size size) {
    auto found = std::ranges::find_if(sizes_, [&](Size each) { return is_identical(each, size); });
    if (found == sizes_.end()) found = sizes_.insert(found, size);
    const auto table = static_cast<int>(nest_.arrays.size());
    return add({.kind = Term::Kind::Load, .dtype = DType::I64, .source = table, .index = found - sizes_.begin()});
  }

  static Index variable(TermId term, int64_t greatest) { return Index::variable(kTermVariables + term, greatest + 1); }

  /// Takes a factor that a GPU's schedules can count on, for aligned vectors, out of the size.
  int64_t step_of(Size size) const { return bounds_ == Bounds::Near ? constant_factor(size) : 1; }

  Index constant(Size size, int64_t far) {
    if (!varies(size)) return static_cast<int64_t>(size);
    if (size < 0) return constant(-size, far) * -1;
    const Size steps = size / step_of(size);
    return variable(term_for(steps), bound(steps, far)) * step_of(size);
  }

  Term converted(Term term) {
    term.index = converted(term.index);
    for (const auto& [old_index, extent] : std::exchange(term.bounds, {})) {
      const Index index = converted(old_index);
      const int64_t far = int64_t{1} << kExtentBits;
      const int64_t limit = bound(extent, far);
      term.bounds.push_back({index, limit});
      if (varies(extent)) term.bounds.push_back({variable(term_for(extent), limit) - 1 - index, limit});
    }
    return term;
  }

  Index converted(const Index& index) {
    Index sum;
    Size offset = index.constant();
    for (auto [atom, coefficient] : index.summands()) {
      if (atom.dividend && (varies(atom.bound) || varies(coefficient))) {
        // Lifts the quotient to where it is not negative.
        const Size least = atom.dividend->range().first;
        const int64_t lift = least < 0 ? static_cast<int64_t>(ceil_div(-least, atom.bound)) : 0;
        atom.dividend = std::make_shared<const Index>(*atom.dividend + atom.bound * lift);
        offset -= coefficient * lift;
      }
      const Index product = multiplied(atom, magnitude(coefficient));
      sum = coefficient < 0 ? sum - product : sum + product;
    }
    return sum + constant(offset, kMaxOffset);
  }

  Index multiplied(const Index::Atom& atom, Size factor) {
    const Index part = converted(atom);
    const auto [least, greatest] = part.range();
    const auto reach = static_cast<double>(std::max(greatest, -least));
    if (!varies(factor)) {
      fits_ = fits_ && (reach * static_cast<double>(factor) <= kMaxReach || bounds_ == Bounds::Exact);
      return fits_ ? part * static_cast<int64_t>(factor) : Index();
    }
    const Size steps = factor / step_of(factor);
    const TermId product = apply(Op::Mul, part, term_for(steps));
    if (bounds_ == Bounds::Far) {
      const Size count = atom.dividend ? atom.dividend->range().second / atom.bound + 1 : atom.bound;
      fits_ = fits_ && count * factor <= kMaxOffset / 2;
      return variable(product, kMaxOffset);
    }
    const double limit = reach * static_cast<double>(bound(steps, 0));
    fits_ = fits_ && limit * static_cast<double>(step_of(factor)) <= kMaxReach;
    return fits_ ? variable(product, static_cast<int64_t>(limit)) * step_of(factor) : Index();
  }

  Index converted(const Index::Atom& atom) {
    if (atom.variable >= kTermVariables)
      return Index::variable(atom.variable, bound(atom.bound, int64_t{1} << kExtentBits));
    if (!atom.dividend) return Index::variable(atom.variable, nest_.axes[atom.variable].extent);
    const Index dividend = converted(*atom.dividend);
    if (!varies(atom.bound)) return dividend / static_cast<int64_t>(atom.bound);
    const Size greatest = std::max(dividend.range().second, Size(1));
    return variable(apply(Op::Div, dividend, term_for(atom.bound)), greatest);
  }

  Nest nest_;
  Bounds bounds_;
  Sizes sizes_;
  bool fits_ = true;
};

}  // namespace

bool has_symbolic_sizes(const Nest& nest) {
  const auto in_check = [](const BoundsCheck& check) { return check.extent.is_symbolic() || has_symbols(check.index); };
  const auto in_term = [&](const Term& term) {
    return has_symbols(term.index) || std::ranges::any_of(term.bounds, in_check);
  };
  return std::ranges::any_of(nest.axes, &Size::is_symbolic, &Axis::extent) ||
         std::ranges::any_of(nest.terms, in_term) || std::ranges::any_of(nest.stores, has_symbols, &Store::index);
}

Sizes load_sizes_at_run_time(Nest& nest, const Target& target) {
  if (!has_symbolic_sizes(nest)) return {};
  const bool can_load = target.has_64_bit_integers && std::ssize(nest.arrays) < target.max_arguments;
  std::optional<std::pair<Nest, Sizes>> result;
  if (can_load && !target.is_gpu()) result = SizeLoader(nest, Bounds::Far).run();
  if (can_load && !result) result = SizeLoader(nest, Bounds::Near).run();
  if (!result) result = SizeLoader(nest, Bounds::Exact).run();
  nest = std::move(result->first);
  if (target.is_gpu() && nest.has_runtime_sizes) mask_axes(nest);
  return std::move(result->second);
}

}  // namespace tenun
