#include "graph/index.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "platform/text.h"

namespace tenun {

std::strong_ordering Index::Atom::operator<=>(const Atom& other) const {
  const auto key = [](const Atom& atom) { return std::tuple(atom.dividend != nullptr, atom.variable, atom.bound); };
  const std::strong_ordering order = key(*this) <=> key(other);
  return order != 0 || dividend == other.dividend ? order : *dividend <=> *other.dividend;
}

Index Index::of(const Atom& atom, int64_t coefficient) {
  Index index;
  if (coefficient != 0) index.summands_.push_back({atom, coefficient});
  return index;
}

Index Index::variable(int id, int64_t extent) { return extent > 1 ? of({id, extent}, 1) : Index(); }

int64_t Index::coefficient(int variable) const {
  const auto found =
      std::ranges::find(summands_, variable, [](const Summand& summand) { return summand.atom.variable; });
  return found == summands_.end() ? 0 : found->coefficient;
}

bool Index::divides(int variable) const {
  return std::ranges::any_of(summands_, [&](const Summand& summand) {
    return summand.atom.dividend && summand.atom.dividend->depends_on(variable);
  });
}

std::pair<int64_t, int64_t> Index::range() const {
  std::pair total{constant_, constant_};
  for (const auto& [atom, coefficient] : summands_) {
    std::pair<int64_t, int64_t> own{0, atom.bound - 1};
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

Index operator*(const Index& a, int64_t factor) {
  if (factor == 0) return {};
  Index product = a;
  product.constant_ *= factor;
  for (Index::Summand& summand : product.summands_) summand.coefficient *= factor;
  return product;
}

Index operator/(const Index& a, int64_t divisor) {
  if (divisor == 1) return a;
  Index whole = floor_div(a.constant_, divisor);
  Index rest = a.constant_ - whole.constant_ * divisor;
  for (const auto& [atom, coefficient] : a.summands_) {
    if (coefficient / divisor != 0) whole.summands_.push_back({atom, coefficient / divisor});
    if (coefficient % divisor != 0) rest.summands_.push_back({atom, coefficient % divisor});
  }
  return whole + rest.quotient(divisor);
}

/// Divides an index whose constant and coefficients are all smaller than the divisor.
Index Index::quotient(int64_t divisor) const {
  const auto [least, greatest] = range();
  if (floor_div(least, divisor) == floor_div(greatest, divisor)) return floor_div(least, divisor);
  // (g * coarse + fine) / (g * k) is coarse / k when fine lies in 0 .. g - 1.
  for (const Summand& candidate : summands_) {
    const int64_t common = std::gcd(candidate.coefficient, divisor);
    if (common == 1) continue;
    Index coarse;
    Index fine = constant_;
    for (const auto& [atom, coefficient] : summands_) {
      const bool multiple = coefficient % common == 0;
      (multiple ? coarse : fine).summands_.push_back({atom, multiple ? coefficient / common : coefficient});
    }
    const auto [low, high] = fine.range();
    if (floor_div(low, common) == floor_div(high, common))
      return (coarse + floor_div(low, common)) / (divisor / common);
  }
  // (e / j + rest) / k is (e + j * rest) / (j * k).
  for (const auto& [atom, coefficient] : summands_) {
    if (!atom.dividend || coefficient != 1 || atom.bound > kMaxElements / std::max({divisor, greatest, -least}))
      continue;
    return (*atom.dividend + (*this - of(atom, 1)) * atom.bound) / (atom.bound * divisor);
  }
  return of({-1, divisor, std::make_shared<const Index>(*this)}, 1);
}

std::string to_text(const Index& index) {
  std::string sum;
  for (const auto& [atom, coefficient] : index.summands()) {
    sum += coefficient == 1 ? "+" : text("{:+}*", coefficient);
    sum += atom.dividend ? text("(({})/{})", *atom.dividend, atom.bound) : text("i{}", atom.variable);
  }
  if (index.constant() != 0 || sum.empty()) sum += text("{:+}", index.constant());
  return sum.starts_with('+') ? sum.substr(1) : sum;
}

Position variables(const Shape& shape) {
  Position position;
  for (const int64_t size : shape) position.push_back(Index::variable(static_cast<int>(position.size()), size));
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
