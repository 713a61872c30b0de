#include "graph/index.h"

#include <algorithm>

#include "platform/text.h"

namespace tenun {

namespace {

/// The multiple of the divisor that is taken out of a quotient. Any would be right.
Size whole_part(Size number, Size divisor, Size (*divide)(Size, Size)) {
  if (!number.is_symbolic() && !divisor.is_symbolic()) return divide(number, divisor);
  return exact_quotient(number, divisor).value_or(0);
}

/// The quotient of all numbers in a range, if they have the same one.
std::optional<Size> common_quotient(const std::pair<Size, Size>& range, Size divisor) {
  const Size quotient = floor_div(range.first, divisor);
  if (range.second >= (quotient + 1) * divisor) return std::nullopt;
  // This counts a few rows, and is far more often the same for all sizes than its form shows.
  const bool is_opaque = divisor.is_symbolic() && quotient.is_symbolic() && !exact_quotient(range.first, divisor);
  return is_opaque ? Size(static_cast<int64_t>(quotient)) : quotient;
}

}  // namespace

std::strong_ordering Index::Atom::operator<=>(const Atom& other) const {
  const auto key = [](const Atom& atom) { return std::pair(atom.dividend != nullptr, atom.variable); };
  std::strong_ordering order = key(*this) <=> key(other);
  if (order == 0) order = compare_forms(bound, other.bound);
  return order != 0 || dividend == other.dividend ? order : *dividend <=> *other.dividend;
}

std::strong_ordering Index::Summand::operator<=>(const Summand& other) const {
  const std::strong_ordering order = atom <=> other.atom;
  return order != 0 ? order : compare_forms(coefficient, other.coefficient);
}

std::strong_ordering Index::operator<=>(const Index& other) const {
  const std::strong_ordering order = compare_forms(constant_, other.constant_);
  return order != 0 ? order : summands_ <=> other.summands_;
}

Index Index::of(const Atom& atom, Size coefficient) {
  Index index;
  if (coefficient != 0) index.summands_.push_back({atom, coefficient});
  return index;
}

Index Index::variable(int id, Size extent) { return extent > 1 ? of({id, extent}, 1) : Index(); }

Size Index::coefficient(int variable) const {
  const auto found =
      std::ranges::find(summands_, variable, [](const Summand& summand) { return summand.atom.variable; });
  return found == summands_.end() ? Size(0) : found->coefficient;
}

bool Index::divides(int variable) const {
  return std::ranges::any_of(summands_, [&](const Summand& summand) {
    return summand.atom.dividend && summand.atom.dividend->depends_on(variable);
  });
}

std::pair<Size, Size> Index::range() const {
  std::pair total{constant_, constant_};
  for (const auto& [atom, coefficient] : summands_) {
    std::pair<Size, Size> own{0, atom.bound - 1};
    if (atom.dividend) {
      own = atom.dividend->range();
      own = {floor_div(own.first, atom.bound), floor_div(own.second, atom.bound)};
    }
    if (coefficient < 0) std::swap(own.first, own.second);
    total = {total.first + coefficient * own.first, total.second + coefficient * own.second};
  }
  return total;
}

Index Index::substitute(const std::function<Index(const Atom&)>& value) const {
  Index result = constant_;
  for (const auto& [atom, coefficient] : summands_) {
    result = result + (atom.dividend ? atom.dividend->substitute(value) / atom.bound : value(atom)) * coefficient;
  }
  return result;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a.constant_ + b.constant_;
  sum.summands_.reserve(a.summands_.size() + b.summands_.size());
  auto next = b.summands_.begin();
  for (Index::Summand summand : a.summands_) {
    while (next != b.summands_.end() && next->atom < summand.atom) sum.summands_.push_back(*next++);
    if (next != b.summands_.end() && next->atom == summand.atom) summand.coefficient += (next++)->coefficient;
    if (summand.coefficient != 0) sum.summands_.push_back(std::move(summand));
  }
  sum.summands_.insert(sum.summands_.end(), next, b.summands_.end());
  return sum;
}

Index operator*(const Index& a, Size factor) {
  if (factor == 0) return {};
  Index product = a;
  product.constant_ *= factor;
  for (Index::Summand& summand : product.summands_) summand.coefficient *= factor;
  return product;
}

Index operator/(const Index& a, Size divisor) {
  if (divisor == 1) return a;
  Index whole = whole_part(a.constant_, divisor, floor_quotient);
  Index rest = a.constant_ - whole.constant_ * divisor;
  for (const auto& [atom, coefficient] : a.summands_) {
    const Size multiple = whole_part(coefficient, divisor, Size::quotient);
    const Size left = coefficient - multiple * divisor;
    if (multiple != 0) whole.summands_.push_back({atom, multiple});
    if (left != 0) rest.summands_.push_back({atom, left});
  }
  return whole + rest.quotient(divisor);
}

/// Divides an index from which the whole multiples of the divisor have been taken.
Index Index::quotient(Size divisor) const {
  const auto [least, greatest] = range();
  if (const std::optional<Size> same = common_quotient({least, greatest}, divisor)) return *same;
  // (g * coarse + fine) / (g * k) is coarse / k when fine lies in 0 .. g - 1.
  for (const Summand& candidate : summands_) {
    const Size common = magnitude(common_divisor(candidate.coefficient, divisor));
    if (common == 1) continue;
    Index coarse;
    Index fine = constant_;
    for (const auto& [atom, coefficient] : summands_) {
      const std::optional<Size> multiple = exact_quotient(coefficient, common);
      (multiple ? coarse : fine).summands_.push_back({atom, multiple.value_or(coefficient)});
    }
    if (const std::optional<Size> same = common_quotient(fine.range(), common))
      return (coarse + *same) / (divisor / common);
  }
  const int64_t reach = std::max({divisor.present(), greatest.present(), -least.present()});
  // (e / j + rest) / k is (e + j * rest) / (j * k).
  for (const auto& [atom, coefficient] : summands_) {
    if (!atom.dividend || coefficient != 1 || atom.bound.present() > kMaxElements / reach) continue;
    return (*atom.dividend + (*this - of(atom, 1)) * atom.bound) / (atom.bound * divisor);
  }
  return of({-1, divisor, std::make_shared<const Index>(*this)}, 1);
}

std::string to_text(const Index& index) {
  std::string sum;
  for (const auto& [atom, coefficient] : index.summands()) {
    sum += is_identical(coefficient, 1) ? "+" : signed_text(coefficient) + "*";
    sum += atom.dividend ? text("(({})/{})", *atom.dividend, atom.bound) : text("i{}", atom.variable);
  }
  if (!is_identical(index.constant(), 0) || sum.empty()) sum += signed_text(index.constant());
  return sum.starts_with('+') ? sum.substr(1) : sum;
}

Position variables(const Shape& shape) {
  Position position;
  for (const Size size : shape) position.push_back(Index::variable(static_cast<int>(position.size()), size));
  return position;
}

Index substitute(const Index& index, const Position& position) {
  return index.substitute([&](const Index::Atom& atom) {
    return atom.variable < std::ssize(position) ? position[atom.variable] : Index::variable(atom.variable, atom.bound);
  });
}

Index flatten(const Position& position, const Strides& strides) {
  Index offset;
  for (size_t dim = 0; dim < position.size(); ++dim) offset = offset + position[dim] * strides[dim];
  return offset;
}

Position unflatten(const Index& offset, const Shape& shape, const Layout& layout) {
  const Strides strides = strides_of(shape, layout);
  Position position(shape.size());
  Index outer;
  for (const int dim : layout) {
    if (shape[dim] == 1) continue;
    Index through = offset / strides[dim];
    position[dim] = through - outer * shape[dim];
    outer = std::move(through);
  }
  return position;
}

}  // namespace tenun
