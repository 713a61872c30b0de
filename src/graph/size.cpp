#include "graph/size.h"

#include <algorithm>
#include <numeric>

#include "graph/symbol_table.h"
#include "platform/error.h"
#include "platform/overflow.h"

namespace tenun {
namespace {

using GuardKind = SymbolTable::Guard::Kind;

SymbolTable& table_of(Size a, Size b = {}) {
  SymbolTable* table = (a.is_symbolic() ? a : b).expression()->table;
  if (b.is_symbolic() && b.expression()->table != table) throw InternalError("{} and {} have different symbols", a, b);
  return *table;
}

Polynomial polynomial_of(Size size) {
  if (size.is_symbolic()) return size.expression()->polynomial;
  return size.present() == 0 ? Polynomial() : Polynomial{{{}, size.present()}};
}

/// Adds `multiple * atoms * factor` to `sum`.
void add_product(Polynomial& sum, int64_t multiple, const std::vector<int>& atoms, const Polynomial& factor) {
  for (const auto& [other_atoms, other_multiple] : factor) {
    std::vector<int> all;
    std::ranges::merge(atoms, other_atoms, std::back_inserter(all));
    const auto entry = sum.try_emplace(std::move(all)).first;
    int64_t product = 0;
    if (multiply_overflows(multiple, other_multiple, product) || add_overflows(entry->second, product, entry->second)) {
      throw UsageError("a size does not fit into 64 bits");
    }
    if (entry->second == 0) sum.erase(entry);
  }
}

/// The monomial of the highest degree.
const Polynomial::value_type& leading(const Polynomial& polynomial) {
  return *std::ranges::max_element(polynomial, [](const auto& a, const auto& b) {
    return a.first.size() != b.first.size() ? a.first.size() < b.first.size() : a.first < b.first;
  });
}

struct Division {
  Size quotient;
  Size remainder;
};

/// Long division of polynomials, in which a monomial that is no multiple of the divisor's leading one remains.
Division divide(Size a, Size b) {
  const Polynomial divisor = polynomial_of(b);
  const auto& [divisor_atoms, divisor_multiple] = leading(divisor);
  Polynomial quotient;
  Polynomial remainder;
  for (Polynomial rest = polynomial_of(a); !rest.empty();) {
    const auto [atoms, multiple] = Polynomial::value_type(leading(rest));
    if (multiple % divisor_multiple != 0 || !std::ranges::includes(atoms, divisor_atoms)) {
      remainder.insert(rest.extract(atoms));
      continue;
    }
    std::vector<int> others;
    std::ranges::set_difference(atoms, divisor_atoms, std::back_inserter(others));
    add_product(rest, -multiple / divisor_multiple, others, divisor);
    quotient[std::move(others)] += multiple / divisor_multiple;
  }
  SymbolTable& table = table_of(a, b);
  return {table.sum_of(std::move(quotient)), table.sum_of(std::move(remainder))};
}

int64_t constant_part(Size size) {
  const Polynomial polynomial = polynomial_of(size);
  const auto found = polynomial.find({});
  return found == polynomial.end() ? 0 : found->second;
}

/// Rounds down a quotient by a number that divides no monomial, in a form that equal quotients are likely to share.
Size quotient_by_constant(Size dividend, int64_t divisor) {
  const int64_t constant = constant_part(dividend);
  const Size varying = dividend - constant;
  if (const int64_t common = std::gcd(constant_factor(varying), divisor); common > 1)
    return floor_div(divide(varying, common).quotient + floor_div(constant, common), divisor / common);
  // (x / j + c) / k is (x + j * c) / (j * k).
  if (const SizeExpression& inner = *varying.expression(); inner.kind == SizeExpression::Kind::Quotient)
    return floor_div(inner.dividend + inner.divisor * constant, inner.divisor * divisor);
  const int64_t whole = floor_div(constant, divisor);
  return whole + table_of(dividend).quotient_of(dividend - whole * divisor, divisor);
}

/// Limits such as INT64_MAX would overflow the difference that a guard holds. A nearer one makes a narrower guard.
Size within_reach(Size size) {
  constexpr int64_t kFar = int64_t{1} << 61;
  if (!size.is_symbolic()) return std::clamp(size.present(), -kFar, kFar);
  if (size.present() <= -kFar || size.present() >= kFar) throw UsageError("the size {} is too large", size.present());
  return size;
}

}  // namespace

Size Size::symbolic_sum(Size a, Size b) {
  if (is_identical(a, 0) || is_identical(b, 0)) return a.is_symbolic() ? a : b;
  Polynomial sum = polynomial_of(a);
  add_product(sum, 1, {}, polynomial_of(b));
  return table_of(a, b).sum_of(std::move(sum));
}

Size Size::symbolic_product(Size a, Size b) {
  if (is_identical(a, 1) || is_identical(b, 1)) return a.is_symbolic() ? a : b;
  const Polynomial factor = polynomial_of(b);
  Polynomial product;
  for (const auto& [atoms, multiple] : polynomial_of(a)) add_product(product, multiple, atoms, factor);
  return table_of(a, b).sum_of(std::move(product));
}

Size Size::symbolic_quotient(Size a, Size b) {
  const Size quotient = floor_div(magnitude(a), magnitude(b));
  return (a < 0) == (b < 0) ? quotient : -quotient;
}

bool Size::symbolic_equal(Size a, Size b) {
  if (is_identical(a, b)) return true;
  const bool is_equal = a.value_ == b.value_;
  if (const Size difference = within_reach(a) - within_reach(b); difference.is_symbolic())
    table_of(difference).add_guard(difference, is_equal ? GuardKind::Zero : GuardKind::NotZero);
  return is_equal;
}

bool Size::symbolic_less(Size a, Size b) {
  const bool is_less = a.value_ < b.value_;
  a = within_reach(a);
  b = within_reach(b);
  if (const Size margin = is_less ? b - 1 - a : a - b; margin.is_symbolic())
    table_of(margin).add_guard(margin, GuardKind::NotNegative);
  return is_less;
}

int64_t Size::specialize() const {
  symbolic_equal(*this, value_);
  return value_;
}

int64_t Size::symbolic_estimate() const { return expression_->estimate; }

std::string to_text(Size size) {
  if (!size.is_symbolic()) return std::to_string(size.present());
  const SizeExpression& expression = *size.expression();
  if (expression.kind == SizeExpression::Kind::Symbol) return text("s{}", expression.symbol);
  if (expression.kind == SizeExpression::Kind::Quotient)
    return text("({}/{})", expression.dividend, expression.divisor);
  std::string sum;
  for (const auto& [atoms, multiple] : expression.polynomial) {
    std::string product = multiple == 1 && !atoms.empty() ? "" : std::to_string(multiple);
    for (const int atom : atoms) product += (product.empty() ? "" : "*") + to_text(expression.table->at(atom));
    sum += (sum.empty() || multiple < 0 ? "" : "+") + product;
  }
  return text("({})", sum);
}

std::string to_text(const Sizes& sizes) {
  std::string list;
  for (const Size size : sizes) list += (list.empty() ? "" : ",") + to_text(size);
  return text("[{}]", list);
}

std::string signed_text(Size size) { return (size.is_symbolic() || size.present() >= 0 ? "+" : "") + to_text(size); }

Size floor_quotient(Size a, Size b) {
  if (!a.is_symbolic() && !b.is_symbolic()) return floor_div(a.present(), b.present());
  if (b < 1) {
    if (b == 0) throw InternalError("the size {} is divided by zero", a);
    return floor_quotient(-a, -b);
  }
  const auto [quotient, remainder] = divide(a, b);
  if (is_identical(remainder, 0)) return quotient;
  if (b.is_symbolic()) return quotient + table_of(b).quotient_of(remainder, b);
  return quotient + (remainder.is_symbolic() ? quotient_by_constant(remainder, b) : floor_div(remainder, b));
}

std::strong_ordering compare_forms(Size a, Size b) {
  const auto key = [](Size size) {
    return std::pair(size.is_symbolic(), size.is_symbolic() ? size.expression()->number : size.present());
  };
  return key(a) <=> key(b);
}

std::optional<Size> exact_quotient(Size a, Size b) {
  if (is_identical(b, 0)) return std::nullopt;
  const auto [quotient, remainder] = a.is_symbolic() || b.is_symbolic() ? divide(a, b) : Division{a / b, a % b};
  return is_identical(remainder, 0) ? std::optional(quotient) : std::nullopt;
}

Size common_divisor(Size a, Size b) {
  const int64_t constant = std::gcd(constant_factor(a), constant_factor(b));
  if (!a.is_symbolic() || !b.is_symbolic()) return constant;
  for (const Size each : {a, b}) {
    const Size candidate = divide(each, constant_factor(each)).quotient;
    if (exact_quotient(a, candidate) && exact_quotient(b, candidate)) return constant * candidate;
  }
  std::vector<int> shared = leading(a.expression()->polynomial).first;
  for (const Size each : {a, b}) {
    for (const auto& [atoms, multiple] : each.expression()->polynomial) {
      std::vector<int> both;
      std::ranges::set_intersection(shared, atoms, std::back_inserter(both));
      shared = std::move(both);
    }
  }
  return table_of(a, b).sum_of({{std::move(shared), constant}});
}

int64_t constant_factor(Size size) {
  if (!size.is_symbolic()) return std::abs(size.present());
  int64_t factor = 0;
  for (const auto& [atoms, multiple] : size.expression()->polynomial) factor = std::gcd(factor, multiple);
  return factor;
}

}  // namespace tenun
